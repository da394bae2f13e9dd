#ifndef GRADSYNC_TRANSPORT_MEMORY_NETWORK_H_
#define GRADSYNC_TRANSPORT_MEMORY_NETWORK_H_

#include <memory>

#include "transport/messenger.h"

namespace gradsync {

// Connects ranks that are threads of one process, so that tests and ThreadSanitizer can run the
// real protocols. Like a real network, it reads a payload some time after Send has returned.
class MemoryNetwork {
 public:
  explicit MemoryNetwork(int ranks);

  // May outlive the network.
  std::unique_ptr<Messenger> Connect(int rank);

 private:
  struct Inboxes;
  class Endpoint;
  std::shared_ptr<Inboxes> inboxes_;
};

}  // namespace gradsync

#endif  // GRADSYNC_TRANSPORT_MEMORY_NETWORK_H_
