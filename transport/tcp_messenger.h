#ifndef GRADSYNC_TRANSPORT_TCP_MESSENGER_H_
#define GRADSYNC_TRANSPORT_TCP_MESSENGER_H_

#include <map>
#include <memory>

#include "base/socket.h"
#include "transport/messenger.h"

namespace gradsync {

// Carries messages over connections that are open already, one to each peer, by rank. It reaches
// no other rank, and copies no payload.
std::unique_ptr<Messenger> MakeTcpMessenger(std::map<int, Socket> peers);

}  // namespace gradsync

#endif  // GRADSYNC_TRANSPORT_TCP_MESSENGER_H_
