#ifndef GRADSYNC_TICKET_H_
#define GRADSYNC_TICKET_H_

#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"

// What CUDA's cudaStream_t and CUstream point at.
struct CUstream_st;

namespace gradsync {

class Completion;

// The outcome of an operation that may still be running. Copies share that outcome, may outlive
// the store, and may be used from any thread.
class [[nodiscard]] Ticket {
 public:
  // A ticket that has already succeeded.
  Ticket() = default;

  // Blocks until the operation has ended.
  absl::Status Wait() const;

  // Like Wait, but returns nothing if the operation is still running after `timeout`.
  std::optional<absl::Status> WaitFor(absl::Duration timeout) const;

  // Calls `callback` once: here if the operation has ended, otherwise on the thread that ends it.
  // The callback may submit operations, but must neither block nor destroy the store.
  void OnDone(std::function<void(const absl::Status&)> callback) const;

  // Returns a ticket that ends once all of the operation's work is queued on the GPU. That is
  // earlier than the operation's own end only under NCCL or with one worker, and never with
  // LaunchOrder::kByUrgency.
  Ticket Queued() const;

  // Blocks until Queued() has ended, and makes the later work of `stream` wait for the rest. The
  // key stays in flight until this ticket ends.
  //
  // If the job fails in between, the GPU stops before that work can use a wrong result, and every
  // later CUDA call of this process fails.
  absl::Status WaitOnStream(CUstream_st* stream) const;

 private:
  friend class Completion;
  explicit Ticket(std::shared_ptr<Completion> completion) : completion_(std::move(completion)) {}

  std::shared_ptr<Completion> completion_;
};

}  // namespace gradsync

#endif  // GRADSYNC_TICKET_H_
