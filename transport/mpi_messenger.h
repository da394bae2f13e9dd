#ifndef GRADSYNC_TRANSPORT_MPI_MESSENGER_H_
#define GRADSYNC_TRANSPORT_MPI_MESSENGER_H_

#include <memory>

#include "transport/messenger.h"

namespace gradsync {

class Communicator;

// Messages over MPI point-to-point. Use and destroy it on the MPI thread.
std::unique_ptr<Messenger> MakeMpiMessenger(std::shared_ptr<Communicator> communicator);

}  // namespace gradsync

#endif  // GRADSYNC_TRANSPORT_MPI_MESSENGER_H_
