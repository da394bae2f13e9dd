#ifndef GRADSYNC_COMPARE_BENCH_FIGURES_H_
#define GRADSYNC_COMPARE_BENCH_FIGURES_H_

#include <vector>

#include "compare/trial.h"
#include "proto/result.pb.h"

// The figures of `bench`. Every job here has a Bench as its workload.

namespace gradsync {

// Whether the rank timed each of the job's sizes, and as often as rank 0 did.
bool HasEverySize(const Job& job, const Outcome& outcome, const v1::RankResult& rank);

// Returns one run for each size.
std::vector<v1::Run> MeasureSizes(const Trial& trial);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_BENCH_FIGURES_H_
