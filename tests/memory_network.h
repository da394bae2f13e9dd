#ifndef GRADSYNC_TESTS_MEMORY_NETWORK_H_
#define GRADSYNC_TESTS_MEMORY_NETWORK_H_

#include <algorithm>
#include <deque>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "base/status_macros.h"
#include "transport/messenger.h"

namespace gradsync {

// Connects ranks that are threads of one process, so that tests and ThreadSanitizer can run the
// real protocols. Like a real network, it reads a payload some time after Send has returned.
class MemoryNetwork {
 public:
  explicit MemoryNetwork(int ranks) : inboxes_(std::make_shared<Inboxes>(ranks)) {}

  // Returns a rank's messenger, which may outlive the network.
  std::unique_ptr<Messenger> Connect(int rank) {
    return std::make_unique<Endpoint>(inboxes_, rank);
  }

 private:
  struct Inboxes {
    struct Message {
      int from;
      Envelope envelope;
      std::span<const std::byte> payload;
    };

    explicit Inboxes(int ranks) : messages(ranks) {}

    Mutex mutex;
    std::vector<std::deque<Message>> messages ABSL_GUARDED_BY(mutex);
  };

  class Endpoint final : public Messenger {
   public:
    Endpoint(std::shared_ptr<Inboxes> inboxes, int rank)
        : inboxes_(std::move(inboxes)), rank_(rank) {}

    void Send(int peer, const Envelope& envelope, std::span<const std::byte> payload) override {
      MutexLock lock(inboxes_->mutex);
      inboxes_->messages[peer].push_back({rank_, envelope, payload});
    }

    // Delivers one message per call, which gives tests the most interleavings.
    absl::StatusOr<bool> Poll(Receiver& receiver) override {
      Inboxes::Message message;
      {
        // Held while copying, so that the sender's Abort cannot return in the middle.
        MutexLock lock(inboxes_->mutex);
        std::deque<Inboxes::Message>& inbox = inboxes_->messages[rank_];
        if (inbox.empty()) return false;
        message = inbox.front();
        inbox.pop_front();
        if (!message.payload.empty()) {
          ASSIGN_OR_RETURN(const auto place, receiver.Place(message.from, message.envelope));
          std::ranges::copy(message.payload, place.begin());
        }
      }
      RETURN_IF_ERROR(receiver.Receive(message.from, message.envelope));
      return true;
    }

    bool busy() const override { return false; }

    void Abort() override {
      MutexLock lock(inboxes_->mutex);
      for (std::deque<Inboxes::Message>& inbox : inboxes_->messages) {
        std::erase_if(inbox,
                      [&](const Inboxes::Message& message) { return message.from == rank_; });
      }
    }

   private:
    const std::shared_ptr<Inboxes> inboxes_;
    const int rank_;
  };

  std::shared_ptr<Inboxes> inboxes_;
};

}  // namespace gradsync

#endif  // GRADSYNC_TESTS_MEMORY_NETWORK_H_
