#include "worker/async_steps.h"

#include <array>
#include <cmath>
#include <memory>
#include <utility>

#include "base/clock.h"
#include "base/status_macros.h"
#include "worker/collectives.h"

namespace gradsync {
namespace {

constexpr char kClaimsKey[] = "(claims)";

void AddTiming(const StepLoop::Timing& timing, double share, StepLoop::Timing& sum) {
  sum.seconds += share * timing.seconds;
  sum.exposed_comm_seconds += share * timing.exposed_comm_seconds;
}

// Batches are numbered from 0 in each call of TakeAsyncSteps. A rank claims the next batch by
// incrementing a counter on a server.
class AsyncStepper {
 public:
  AsyncStepper(int64_t first_step, const AsyncHooks& hooks, StepLoop& loop, Trainer& trainer,
               Engine& store)
      : first_step_(first_step),
        hooks_(hooks),
        loop_(loop),
        trainer_(trainer),
        store_(store),
        workers_(store.workers()) {}

  absl::StatusOr<AsyncResult> Run(int64_t steps) {
    RETURN_IF_ERROR(TakeBatches(steps * workers_, /*honours_requests=*/true));
    steps = (taken_ + workers_ - 1) / workers_;
    // A control request ends the claims at once, so the last step may need more batches.
    if (taken_ % workers_ != 0)
      RETURN_IF_ERROR(TakeBatches(steps * workers_, /*honours_requests=*/false));
    ASSIGN_OR_RETURN(const StepLoop::Timing drained, loop_.Drain());
    AddTiming(drained, 1, unreported_);
    Report(taken_);

    const auto losses = std::make_shared<std::vector<double>>(steps);
    for (const auto& [batch, loss] : own_losses_) (*losses)[batch / workers_] += loss;
    RETURN_IF_ERROR(
        CombineOnce({{{"(losses)", {steps}, DataType::kFloat64}, ViewOf(*losses, losses)}},
                    Combine::kMean, store_));
    return AsyncResult{*losses, agreed_};
  }

 private:
  // Counts claimed batches, requests to stop, requests to save, and losses that are not finite.
  using Counts = std::array<int64_t, 4>;

  absl::Status TakeBatches(int64_t end, bool honours_requests) {
    RETURN_IF_ERROR(store_.Init({{kClaimsKey, {4}, DataType::kInt64}}));
    const auto totals = std::make_shared<Counts>();
    int64_t own_batches = 0;
    for (bool diverged = false;; ++own_batches) {
      const ControlRequests requests = honours_requests ? hooks_.requests() : ControlRequests{};
      *totals = {1, requests.stop, requests.checkpoint, honours_requests && diverged};
      RETURN_IF_ERROR(Await(store_.Count(kClaimsKey, ViewOf(*totals, totals))));
      const auto [claims, stops, saves, divergences] = *totals;
      const int64_t batch = taken_ + claims - 1;
      // The first batch is always taken, or a request that recurs at once would stop all progress.
      if (batch >= end || (batch > 0 && stops + saves + divergences > 0)) break;
      Report(batch);
      ASSIGN_OR_RETURN(const StepLoop::Timing timing,
                       loop_.Step(hooks_.learning_rate(first_step_ + batch / workers_)));
      AddTiming(timing, 1, unreported_);
      own_losses_.emplace_back(batch, loop_.TakeLosses().at(0));
      diverged = !std::isfinite(own_losses_.back().second);
    }
    totals->front() = own_batches;
    RETURN_IF_ERROR(Await(store_.PushPull(kClaimsKey, ViewOf(*totals, totals), Reduce::kSum)));
    taken_ += (*totals)[0];
    agreed_.stop |= (*totals)[1] > 0;
    agreed_.checkpoint |= (*totals)[2] > 0;
    return store_.Release(kClaimsKey);
  }

  absl::Status Await(const Ticket& ticket) {
    const absl::Time start = Now();
    absl::Status status = ticket.Wait();
    trainer_.OnWaited();
    AddTiming({1, 1}, SecondsSince(start), unreported_);
    return status;
  }

  // Divides this rank's time evenly among the batches that the job has claimed since the last call.
  void Report(int64_t batches) {
    if (batches <= reported_) return;
    const double share = 1.0 / static_cast<double>(batches - reported_);
    const StepLoop::Timing timing = std::exchange(unreported_, {});
    while (reported_ < batches) {
      AddTiming(timing, share, step_);
      if (++reported_ % workers_ == 0) hooks_.on_step(std::exchange(step_, {}));
    }
  }

  const int64_t first_step_;
  const AsyncHooks& hooks_;
  StepLoop& loop_;
  Trainer& trainer_;
  Engine& store_;
  const int workers_;
  // The batches of all ranks, as of the last time that they summed their counts.
  int64_t taken_ = 0;
  ControlRequests agreed_;
  std::vector<std::pair<int64_t, double>> own_losses_;  // Pairs of a batch and its loss.
  int64_t reported_ = 0;
  StepLoop::Timing unreported_;
  StepLoop::Timing step_;
};

}  // namespace

absl::StatusOr<AsyncResult> TakeAsyncSteps(int64_t first, int64_t end, const AsyncHooks& hooks,
                                           StepLoop& loop, Trainer& trainer, Engine& store) {
  return AsyncStepper(first, hooks, loop, trainer, store).Run(end - first);
}

}  // namespace gradsync
