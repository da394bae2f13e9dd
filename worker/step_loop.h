#ifndef GRADSYNC_WORKER_STEP_LOOP_H_
#define GRADSYNC_WORKER_STEP_LOOP_H_

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "gradsync/kv_store.h"
#include "job/job.h"
#include "proto/report.pb.h"
#include "worker/slowdown.h"
#include "worker/step_clock.h"
#include "worker/step_schedule.h"
#include "worker/trainer.h"
#include "worker/updater.h"

namespace gradsync {

struct StepOptions {
  Overlap overlap = Overlap::kFull;
  Compression compression = Compression::kNone;
  int passes = 1;
  bool needs_all_means = false;  // Then `overlap` is not kFull.
  // See ServerOptimizer. Mean losses and control requests arrive this many steps later. Without a
  // limit, each rank sees only its own.
  std::optional<int> staleness = 0;
  Slowdown::Settings slowdown;
};

StepOptions StepOptionsOf(const Job& job, int rank = 0);

// What a rank asks of the whole job. The requests are summed with each step's loss, so all ranks
// learn of them at the same step.
struct ControlRequests {
  bool stop = false;
  bool checkpoint = false;
};

class TraceRecorder;

// Takes a trainer through data-parallel steps. It never knows which backend it is on.
class StepLoop {
 public:
  struct Timing {
    double seconds = 0;
    double exposed_comm_seconds = 0;
  };

  // Registers the parameters and gives every rank rank 0's. The arguments must outlive the loop.
  static absl::StatusOr<std::unique_ptr<StepLoop>> Create(Trainer& trainer, KVStore& store,
                                                          const StepOptions& options,
                                                          TraceRecorder* recorder = nullptr,
                                                          BoundaryExchange* exchange = nullptr);

  absl::StatusOr<Timing> Step(double learning_rate);

  // Applies the pending updates, so that the weights and losses are those after the last step.
  // Returns the time taken, which the next step would otherwise have spent.
  absl::StatusOr<Timing> Drain();

  Updater& updater() { return *updater_; }

  // Returns each step's mean loss over all ranks, since the last call. The last step's loss is
  // missing until Drain.
  std::vector<double> TakeLosses() { return std::exchange(losses_, {}); }

  // The loop calls `own` at the end of each backward pass.
  void SetRequestSource(std::function<ControlRequests()> own) { own_requests_ = std::move(own); }

  // What any rank has requested in the steps whose mean losses have arrived.
  ControlRequests agreed() const { return agreed_; }
  void ClearCheckpointRequest() { agreed_.checkpoint = false; }

 private:
  using Activity = v1::Trace::Kind;

  // Between two marks of the clock.
  struct Span {
    Activity activity;
    int stage;
    int start;
    int end;
  };

  // The loss, followed by the two control requests as 0 or 1.
  using Loss = std::array<double, 3>;

  StepLoop(Trainer& trainer, KVStore& store, const StepOptions& options, TraceRecorder* recorder);

  absl::Status Perform(StepAction action, double learning_rate);
  absl::Status Backward(bool holds_gradients);
  void Push(int stage, int parameter, TensorView gradient);
  absl::Status AwaitMeans(int stage);
  absl::Status UpdateIfPending(int stage);
  absl::Status ShareLoss();
  // Waits for the oldest mean losses until at most `left` are pending.
  absl::Status CollectLosses(size_t left);
  absl::Status Await(const Ticket& ticket, int stage);
  // Like Await, for a wait in the middle of the trainer's Forward or Backward.
  absl::Status AwaitBoundary(const Ticket& ticket, int stage);
  // Calls `body`, and records its span.
  absl::Status Timed(Activity activity, int stage, absl::FunctionRef<absl::Status()> body);
  // Like Timed, and also applies the slowdown.
  absl::Status Compute(Activity activity, int stage, absl::FunctionRef<absl::Status()> body);
  // Returns the timing of everything since the last call, and tells the recorder.
  absl::StatusOr<Timing> TakeTiming();

  Trainer& trainer_;
  KVStore& store_;
  const StepOptions options_;
  const std::vector<StepAction> schedule_;
  TraceRecorder* const recorder_;
  const std::unique_ptr<Updater> updater_;
  Slowdown slowdown_;
  int64_t step_ = 0;
  double own_loss_ = 0;
  std::vector<std::tuple<int, int, TensorView>> held_;  // The arguments of deferred calls to Push.
  std::vector<std::vector<Ticket>> pending_;            // For each stage, its gradients' means.
  double pending_learning_rate_ = 0;                    // Of the step that produced them.
  std::function<ControlRequests()> own_requests_ = [] { return ControlRequests{}; };
  ControlRequests agreed_;
  std::deque<std::pair<std::shared_ptr<Loss>, Ticket>> pending_losses_;
  std::vector<double> losses_;
  StepClock clock_;
  std::vector<Span> spans_;
};

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_STEP_LOOP_H_
