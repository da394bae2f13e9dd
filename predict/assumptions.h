#ifndef GRADSYNC_PREDICT_ASSUMPTIONS_H_
#define GRADSYNC_PREDICT_ASSUMPTIONS_H_

#include <string>
#include <vector>

#include "job/plan.h"
#include "predict/calibration.h"
#include "predict/simulation.h"
#include "proto/report.pb.h"

// What a reader needs to know before trusting a prediction.

namespace gradsync::predict {

// Returns a sentence for each thing that the plan's predictions take for granted.
std::vector<std::string> AssumptionsOf(const Plan& plan, const Calibration& calibration);

// Adds the warnings of one predicted run to the notices of its rank.
void AddWarningsAbout(const Job& job, const SimulatedStep& simulated,
                      const Calibration& calibration, v1::RankResult& rank);

}  // namespace gradsync::predict

#endif  // GRADSYNC_PREDICT_ASSUMPTIONS_H_
