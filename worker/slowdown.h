#ifndef GRADSYNC_WORKER_SLOWDOWN_H_
#define GRADSYNC_WORKER_SLOWDOWN_H_

#include <cstdint>
#include <random>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "worker/trainer.h"

namespace gradsync {

// Gives the factor by which each of one rank's steps computes longer, for --straggler and --jitter.
class Pace {
 public:
  struct Settings {
    double factor = 1;
    double jitter = 0;  // The mean of an exponential delay in each step, as a share of its compute.
    uint64_t seed = 0;
    int rank = 0;
  };

  explicit Pace(const Settings& settings);

  double Next();

 private:
  const Settings settings_;
  std::mt19937_64 random_;
};

// Makes one rank's compute slower, real or replayed, by sleeping after each piece of it.
class Slowdown {
 public:
  using Settings = Pace::Settings;

  Slowdown(const Settings& settings, Trainer& trainer) : pace_(settings), trainer_(trainer) {}

  void BeginStep() { extra_ = pace_.Next() - 1; }

  // Call this when a piece of compute begins.
  void Begin();

  // Sleeps in proportion to the compute since Begin or the last Pause.
  absl::Status Pause();

 private:
  Pace pace_;
  Trainer& trainer_;
  double extra_ = 0;  // The seconds to sleep for each second of this step's compute.
  absl::Time begun_;
  absl::Duration overslept_;
};

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_SLOWDOWN_H_
