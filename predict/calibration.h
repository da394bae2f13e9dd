#ifndef GRADSYNC_PREDICT_CALIBRATION_H_
#define GRADSYNC_PREDICT_CALIBRATION_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "base/rate.h"
#include "gradsync/options.h"
#include "predict/hardware.h"
#include "proto/result.pb.h"

namespace gradsync::predict {

// What a prediction takes to be true of the user's hosts.
struct Calibration {
  v1::Costs costs = DefaultCosts();

  // The rest is set only from a bench.
  std::optional<Rate> link;  // The lab's, or else the rate at which TCP would match the bench.
  std::optional<int> worker_cores;
  std::vector<Mode> modes;  // Those whose CPU costs were fitted.
  double mean_error = 0;    // How far simulations with these costs miss the bench's runs.
};

// Finds the costs at which the simulation takes as long as a bench between hosts did, and as much
// CPU time. InvalidArgument says what the bench's result lacks.
absl::StatusOr<Calibration> Calibrate(const v1::Result& bench);

}  // namespace gradsync::predict

#endif  // GRADSYNC_PREDICT_CALIBRATION_H_
