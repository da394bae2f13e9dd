#ifndef GRADSYNC_COMPARE_FIGURES_H_
#define GRADSYNC_COMPARE_FIGURES_H_

#include <span>

#include "compare/statistics.h"
#include "compare/trial.h"
#include "job/job.h"
#include "proto/result.pb.h"

// Turns what the ranks reported into the figures that docs/results.md defines.

namespace gradsync {

// A run, with the samples that comparisons need. Only a run that is "ok" has rounds.
struct Measurement {
  v1::Run run;
  Job job;
  Rounds rounds;
  Rounds to_accuracy;  // Each launch's time to the target accuracy, if all reached it.
  // The two parts of a step on the rank that computes longest. The other ranks also wait for that
  // rank, so only its wait is due to communication.
  double slowest_compute_seconds = 0;
  double least_wait_seconds = 0;
  // The most that communication can have added to that rank's compute by taking its CPU.
  double preempted_seconds = 0;
};

// Returns a series that has a value for each step, without the warm-up steps.
std::span<const double> Timed(const google::protobuf::RepeatedField<double>& series);

// Returns the samples a second of all workers together, or their batches a second if the batch size
// is not known.
double Throughput(const v1::Run& run);

// Adds one rank's traffic. The run keeps the largest figures, scaled back up by the lab's shrink.
void AddTraffic(int64_t payload_bytes, int64_t wire_bytes, const v1::CpuLoad& cpu, v1::Run& run);

// Adds the shortest time that the job's links allow, if it has any, for `bytes` on the wire.
void AddBound(const Trial& trial, double bytes, v1::Run& run);

// The figures of a trial that trained.
Measurement MeasureSteps(const Trial& trial);

// Adds what a run learned, and fails it if its ranks' weights differ.
void AddTraining(const Outcome& outcome, v1::Run& run);

// Adds the scaling efficiency against the baseline. Does nothing unless both runs are "ok".
void AddEfficiency(const Measurement& baseline, Measurement& measurement);

// The figures of `train`, with an efficiency if the job gave a baseline or rank 0 measured one.
v1::Run MeasureTraining(const Trial& trial);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_FIGURES_H_
