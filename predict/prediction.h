#ifndef GRADSYNC_PREDICT_PREDICTION_H_
#define GRADSYNC_PREDICT_PREDICTION_H_

#include "compare/trial.h"
#include "job/plan.h"
#include "predict/calibration.h"
#include "proto/result.pb.h"

namespace gradsync::predict {

// Computes from simulations the figures that launches would give. Thread-safe.
class Predictor {
 public:
  // The plan is a comparison's or a bench's. Both arguments outlive this.
  Predictor(const Plan& plan, const Calibration& calibration)
      : plan_(plan), calibration_(calibration) {}

  // Returns the plan's result, without advice or assumptions.
  v1::Result PredictPlan(const v1::Environment& environment) const;

  // Predicts a variant of one of the comparison's jobs.
  v1::Run PredictRun(const Job& job) const;

 private:
  void Fill(Trial& trial) const;

  const Plan& plan_;
  const Calibration& calibration_;
};

}  // namespace gradsync::predict

#endif  // GRADSYNC_PREDICT_PREDICTION_H_
