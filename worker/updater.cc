#include "worker/updater.h"

#include <functional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/status_macros.h"
#include "core/plan.h"
#include "worker/host_copy.h"

namespace gradsync {
namespace {

using Slot = ParameterServer::Slot;

class WorkerUpdater final : public Updater {
 public:
  WorkerUpdater(Trainer& trainer, KVStore& store) : trainer_(trainer), store_(store) {}

  Ticket Send(const std::string& key, TensorView gradient, double /*learning_rate*/) override {
    return store_.PushPull(key, std::move(gradient), Reduce::kMean);
  }

  absl::Status Apply(int stage, double learning_rate) override {
    return trainer_.Update(stage, learning_rate);
  }

 private:
  Trainer& trainer_;
  KVStore& store_;
};

// Checkpoints pass the servers' state through the trainer's own optimizer, so that a job in any
// mode can resume from them.
class ServerUpdater final : public Updater {
 public:
  ServerUpdater(Trainer& trainer, KVStore& store, bool stale)
      : trainer_(trainer),
        store_(store),
        servers_(*store.parameter_server()),
        parameters_(ParametersIn(trainer.stages())),
        updates_per_step_(stale ? store.workers() : 1) {}

  absl::Status Begin(int64_t steps_taken) override {
    first_step_ = steps_taken;
    if (const std::vector<NamedTensor> counts =
            steps_taken > 0 ? StateNamed(".step") : std::vector<NamedTensor>();
        !counts.empty()) {
      ASSIGN_OR_RETURN(const auto count, InHostMemory(trainer_.gpu().get(), {counts.front()}));
      first_update_ = static_cast<int64_t>(*static_cast<const float*>(count[0].values.data));
    }
    return ForEachSlot(/*with_state=*/steps_taken > 0,
                       [&](const std::string& key, TensorView tensor, Slot slot) {
                         return servers_.Assign(key, std::move(tensor), slot, first_update_);
                       });
  }

  Ticket Send(const std::string& key, TensorView gradient, double learning_rate) override {
    return servers_.Exchange(key, std::move(gradient), learning_rate);
  }

  absl::Status Apply(int stage, double /*learning_rate*/) override {
    return trainer_.AdoptWeights(stage);
  }

  absl::Status Synchronize(int64_t steps_taken, bool with_state) override {
    RETURN_IF_ERROR(store_.Barrier().Wait());
    RETURN_IF_ERROR(ForEachSlot(with_state, std::bind_front(&ParameterServer::Pull, &servers_)));
    if (!with_state) return absl::OkStatus();
    const std::vector<NamedTensor> counts = StateNamed(".step");
    ASSIGN_OR_RETURN(const auto on_host, InHostMemory(trainer_.gpu().get(), counts));
    for (const NamedTensor& count : on_host) {
      *static_cast<float*>(count.values.data) =
          static_cast<float>(first_update_ + (steps_taken - first_step_) * updates_per_step_);
    }
    return CopyBack(trainer_.gpu().get(), on_host, counts);
  }

 private:
  using Transfer = absl::FunctionRef<Ticket(const std::string& key, TensorView, Slot)>;

  // Returns the optimizer's tensors with this suffix: one for each parameter, or none.
  std::vector<NamedTensor> StateNamed(std::string_view suffix) const {
    std::vector<NamedTensor> state = trainer_.TrainingState();
    std::erase_if(state, [&](const NamedTensor& tensor) {
      return !tensor.spec.name.starts_with("optimizer.") || !tensor.spec.name.ends_with(suffix);
    });
    return state;
  }

  absl::Status ForEachSlot(bool with_state, Transfer transfer) const {
    RETURN_IF_ERROR(ForEach(parameters_, Slot::kWeights, transfer));
    if (!with_state) return absl::OkStatus();
    for (const auto& [suffix, slot] : {std::pair(".momentum_buffer", Slot::kFirstMoment),
                                       {".exp_avg", Slot::kFirstMoment},
                                       {".exp_avg_sq", Slot::kSecondMoment}}) {
      RETURN_IF_ERROR(ForEach(StateNamed(suffix), slot, transfer));
    }
    return absl::OkStatus();
  }

  absl::Status ForEach(const std::vector<NamedTensor>& tensors, Slot slot,
                       Transfer transfer) const {
    std::vector<Ticket> tickets;
    for (size_t i = 0; i < tensors.size(); ++i) {
      TensorView view = tensors[i].values;
      if (view.elements == 0) {  // A replay has no weights.
        const auto zeros = std::make_shared<std::vector<float>>(ElementsOf(tensors[i].spec));
        view = ViewOf(*zeros, zeros);
      }
      tickets.push_back(transfer(parameters_[i].spec.name, std::move(view), slot));
    }
    for (const Ticket& ticket : tickets) RETURN_IF_ERROR(ticket.Wait());
    return absl::OkStatus();
  }

  Trainer& trainer_;
  KVStore& store_;
  ParameterServer& servers_;
  const std::vector<NamedTensor> parameters_;
  const int updates_per_step_;
  int64_t first_step_ = 0;
  int64_t first_update_ = 0;
};

}  // namespace

std::unique_ptr<Updater> MakeUpdater(Trainer& trainer, KVStore& store, bool stale) {
  if (store.parameter_server() == nullptr) return std::make_unique<WorkerUpdater>(trainer, store);
  return std::make_unique<ServerUpdater>(trainer, store, stale);
}

}  // namespace gradsync
