#ifndef GRADSYNC_TRANSPORT_POLLED_EXCHANGE_H_
#define GRADSYNC_TRANSPORT_POLLED_EXCHANGE_H_

#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "core/boundary_exchange.h"
#include "core/completion.h"
#include "transport/messenger.h"
#include "transport/progress_thread.h"

namespace gradsync {

struct ExchangeWiring {
  std::shared_ptr<ProgressThread> thread;  // It alone uses the messenger.
  std::unique_ptr<Messenger> messenger;    // The exchange's own. It reaches every rank.
  bool wakes_thread = false;               // The messenger does, so it needs no other polling.
  std::shared_ptr<WaitObserver> waits;     // May be null.
  // The exchange has stopped. Its tickets end with the Abort that should follow.
  std::function<void(const absl::Status&)> on_error;
};

// The boundary exchange, over any messenger.
std::unique_ptr<BoundaryExchange> MakePolledExchange(ExchangeWiring wiring);

}  // namespace gradsync

#endif  // GRADSYNC_TRANSPORT_POLLED_EXCHANGE_H_
