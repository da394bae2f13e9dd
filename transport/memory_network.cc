#include "transport/memory_network.h"

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "core/mutex.h"
#include "core/status_macros.h"

namespace gradsync {

struct MemoryNetwork::Inboxes {
  struct Letter {
    int from;
    Envelope envelope;
    std::span<const std::byte> payload;
  };

  explicit Inboxes(int ranks) : letters(ranks) {}

  Mutex mutex;
  std::vector<std::deque<Letter>> letters ABSL_GUARDED_BY(mutex);
};

class MemoryNetwork::Endpoint final : public Messenger {
 public:
  Endpoint(std::shared_ptr<Inboxes> inboxes, int rank)
      : inboxes_(std::move(inboxes)), rank_(rank) {}

  void Send(int peer, const Envelope& envelope, std::span<const std::byte> payload) override {
    MutexLock lock(inboxes_->mutex);
    inboxes_->letters[peer].push_back({rank_, envelope, payload});
  }

  // Delivers one message a call, which leaves tests the most orders to try.
  absl::StatusOr<bool> Poll(Receiver& receiver) override {
    Inboxes::Letter letter;
    {
      // Held while copying, so that the sender's Abort cannot return in the middle.
      MutexLock lock(inboxes_->mutex);
      std::deque<Inboxes::Letter>& inbox = inboxes_->letters[rank_];
      if (inbox.empty()) return false;
      letter = inbox.front();
      inbox.pop_front();
      if (!letter.payload.empty()) {
        ASSIGN_OR_RETURN(const auto place, receiver.Place(letter.from, letter.envelope));
        std::ranges::copy(letter.payload, place.begin());
      }
    }
    RETURN_IF_ERROR(receiver.Receive(letter.from, letter.envelope));
    return true;
  }

  bool busy() const override { return false; }

  void Abort() override {
    MutexLock lock(inboxes_->mutex);
    for (std::deque<Inboxes::Letter>& inbox : inboxes_->letters) {
      std::erase_if(inbox, [&](const Inboxes::Letter& letter) { return letter.from == rank_; });
    }
  }

 private:
  const std::shared_ptr<Inboxes> inboxes_;
  const int rank_;
};

MemoryNetwork::MemoryNetwork(int ranks) : inboxes_(std::make_shared<Inboxes>(ranks)) {}

std::unique_ptr<Messenger> MemoryNetwork::Connect(int rank) {
  return std::make_unique<Endpoint>(inboxes_, rank);
}

}  // namespace gradsync
