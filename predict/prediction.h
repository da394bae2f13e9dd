#ifndef GRADSYNC_PREDICT_PREDICTION_H_
#define GRADSYNC_PREDICT_PREDICTION_H_

#include "job/job.h"
#include "job/plan.h"
#include "predict/calibration.h"
#include "proto/result.pb.h"

namespace gradsync::predict {

// These compute from simulations the figures that launches would give. They are thread-safe.

// Returns the result of a comparison's or a bench's plan, without advice or assumptions.
v1::Result PredictPlan(const Plan& plan, const Calibration& calibration,
                       const v1::Environment& environment);

// Predicts a variant of one of a comparison's jobs.
v1::Run PredictRun(const Plan& plan, const Calibration& calibration, const Job& job);

}  // namespace gradsync::predict

#endif  // GRADSYNC_PREDICT_PREDICTION_H_
