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

struct BoundaryWiring {
  std::shared_ptr<ProgressThread> thread;  // The only thread that uses the messenger.
  std::unique_ptr<Messenger> messenger;    // Not shared. It must reach every rank.
  // The messenger wakes the thread when a message arrives, so it needs no periodic polling.
  bool wakes_thread = false;
  std::shared_ptr<WaitObserver> waits;  // May be null.
  // Called when an error stops the exchange. Its tickets end only when Abort is called.
  std::function<void(const absl::Status&)> on_error;
};

// Returns a BoundaryExchange that runs SwapProtocol over any messenger.
std::unique_ptr<BoundaryExchange> MakeBoundaryExchange(BoundaryWiring wiring);

}  // namespace gradsync

#endif  // GRADSYNC_TRANSPORT_POLLED_EXCHANGE_H_
