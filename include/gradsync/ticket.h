#ifndef GRADSYNC_TICKET_H_
#define GRADSYNC_TICKET_H_

#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"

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

  // Like Wait, but gives nothing if the operation is still running after `timeout`.
  std::optional<absl::Status> WaitFor(absl::Duration timeout) const;

  // Calls `callback` once: here if the operation has ended, otherwise on the thread that ends it.
  // The callback may submit operations, but must neither block nor destroy the store.
  void OnDone(std::function<void(const absl::Status&)> callback) const;

 private:
  friend class Completion;
  explicit Ticket(std::shared_ptr<Completion> completion) : completion_(std::move(completion)) {}

  std::shared_ptr<Completion> completion_;
};

}  // namespace gradsync

#endif  // GRADSYNC_TICKET_H_
