#ifndef GRADSYNC_WORKER_STEP_LOOP_H_
#define GRADSYNC_WORKER_STEP_LOOP_H_

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "gradsync/kv_store.h"
#include "worker/slowdown.h"
#include "worker/step_clock.h"
#include "worker/updater.h"
#include "worker/workload.h"

namespace gradsync {

enum class Overlap {
  kNone,      // Gradients leave after backward.
  kBackward,  // They leave during backward, and the step ends when all means are applied.
  kFull,      // A stage's means are applied just before its next forward.
};

struct StepOptions {
  Overlap overlap = Overlap::kFull;
  Compression compression = Compression::kNone;
  int passes = 1;
  bool needs_all_means = false;  // Then `overlap` is not kFull.
  // See ServerOptimizer. Losses and wishes come as many steps later; without a limit, each rank
  // has only its own.
  std::optional<int> staleness = 0;
  Slowdown::Settings slowdown;
};

StepOptions StepOptionsOf(const v1::Job& job, int rank = 0);

// Told, as a step ends, of each thing that its compute did.
class StepObserver {
 public:
  enum class Activity { kForward, kBackward, kUpdate, kWait };

  virtual ~StepObserver() = default;

  // `stage` is -1 for the wait for the loss. A stage's backward ends with its last gradient.
  virtual void OnActivity(Activity activity, int stage, int64_t step, absl::Time start,
                          absl::Time end) = 0;
};

// Takes a workload through data-parallel steps. It never knows which backend it is on.
class StepLoop {
 public:
  struct Timing {
    double seconds = 0;
    double exposed_comm_seconds = 0;
  };

  // Each travels with a step's loss, so all ranks learn at the same step that one of them has it.
  struct Wishes {
    bool stop = false;
    bool checkpoint = false;
  };

  // Registers the parameters and gives every rank rank 0's. The arguments must outlive the loop.
  static absl::StatusOr<std::unique_ptr<StepLoop>> Create(Workload& workload, KVStore& store,
                                                          const StepOptions& options,
                                                          StepObserver* observer = nullptr,
                                                          BoundaryExchange* exchange = nullptr);

  absl::StatusOr<Timing> Step(double learning_rate);

  // Applies what is pending, so that the weights and losses are those after the last step. The
  // next step would otherwise have spent this time.
  absl::StatusOr<Timing> Drain();

  Updater& updater() { return *updater_; }

  // Each step's mean over all ranks, since the last call. Until Drain, the last step's is missing.
  std::vector<double> TakeLosses() { return std::exchange(losses_, {}); }

  // `own` is asked at the end of each backward pass.
  void AskWishesOf(std::function<Wishes()> own) { own_wishes_ = std::move(own); }

  // What any rank has wished, in the steps whose losses have come.
  Wishes agreed() const { return agreed_; }
  void ForgetCheckpointWish() { agreed_.checkpoint = false; }

 private:
  using Activity = StepObserver::Activity;

  // Between two marks of the clock.
  struct Span {
    Activity activity;
    int stage;
    int start;
    int end;
  };

  // With the two wishes, as 0 or 1.
  using Loss = std::array<double, 3>;

  StepLoop(Workload& workload, KVStore& store, const StepOptions& options, StepObserver* observer);

  absl::Status Forward();

  absl::StatusOr<double> Backward();
  absl::Status UpdateIfPending(int stage);
  absl::Status UpdateAll();
  absl::Status ShareLoss(double loss);
  // Until no more than this many are pending.
  absl::Status CollectLosses(size_t left);
  absl::Status Await(const Ticket& ticket, int stage);
  // Likewise, from within compute.
  absl::Status AwaitNeighbours(const Ticket& ticket, int stage);
  // Calls `body`, and notes how long compute spends on it.
  absl::Status Timed(Activity activity, int stage, absl::FunctionRef<absl::Status()> body);
  // Likewise for compute, which may be slowed.
  absl::Status Compute(Activity activity, int stage, absl::FunctionRef<absl::Status()> body);
  // Of all since the clock's first mark.
  absl::StatusOr<Timing> TakeTiming();

  Workload& workload_;
  KVStore& store_;
  const StepOptions options_;
  StepObserver* const observer_;
  const std::unique_ptr<Updater> updater_;
  Slowdown slowdown_;
  int64_t step_ = 0;
  std::vector<std::vector<Ticket>> pending_;  // For each stage, its gradients' means.
  double pending_learning_rate_ = 0;          // Of the step that produced them.
  std::function<Wishes()> own_wishes_ = [] { return Wishes{}; };
  Wishes agreed_;
  std::deque<std::pair<std::shared_ptr<Loss>, Ticket>> pending_losses_;
  std::vector<double> losses_;
  StepClock clock_;
  std::vector<Span> spans_;
};

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_STEP_LOOP_H_
