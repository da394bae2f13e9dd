#include "transport/tcp_messenger.h"

#include <algorithm>
#include <deque>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "transport/frame_reader.h"

namespace gradsync {
namespace {

// Limits one connection's work in a poll, so that it cannot starve the others.
constexpr int kMostMessagesAtOnce = 64;

class Connection {
 public:
  Connection(int peer, Socket socket) : peer_(peer), socket_(std::move(socket)), reader_(peer) {}

  void Enqueue(const Envelope& envelope, std::span<const std::byte> payload) {
    queue_.push_back({{envelope, payload.size()}, payload});
  }

  bool busy() const { return !queue_.empty() || reader_.in_message(); }

  // Stops after a payload, which is then passed on while it is still in the cache.
  absl::StatusOr<bool> Read(Receiver& receiver) {
    for (int reads = 0; reads < kMostMessagesAtOnce; ++reads) {
      const absl::StatusOr<size_t> bytes = socket_.Read(reader_.Space());
      if (!bytes.ok()) return Lost(bytes.status());
      if (*bytes == 0) return reads > 0;
      ASSIGN_OR_RETURN(const bool ended_payload, reader_.Advance(*bytes, receiver));
      if (ended_payload) break;
    }
    return true;
  }

  absl::StatusOr<bool> Write() {
    if (queue_.empty()) return false;
    const absl::StatusOr<size_t> bytes = socket_.Write(Unsent());
    if (!bytes.ok()) return Lost(bytes.status());
    for (sent_ += *bytes; !queue_.empty() && sent_ >= queue_.front().bytes(); queue_.pop_front()) {
      sent_ -= queue_.front().bytes();
    }
    return *bytes > 0;
  }

 private:
  struct Message {
    StreamFrame frame;
    std::span<const std::byte> payload;

    size_t bytes() const { return sizeof(frame) + payload.size(); }
  };

  std::span<const iovec> Unsent() {
    pieces_.clear();
    size_t skip = sent_;
    const auto add = [&](std::span<const std::byte> piece) {
      const size_t skipped = std::min(skip, piece.size());
      skip -= skipped;
      piece = piece.subspan(skipped);
      if (!piece.empty()) pieces_.push_back({const_cast<std::byte*>(piece.data()), piece.size()});
    };
    for (const Message& message : queue_ | std::views::take(kMostMessagesAtOnce)) {
      add(std::as_bytes(std::span(&message.frame, 1)));
      add(message.payload);
    }
    return pieces_;
  }

  absl::Status Lost(const absl::Status& cause) const {
    return absl::UnavailableError(
        absl::StrCat("lost the connection to rank ", peer_, ": ", cause.message()));
  }

  const int peer_;
  const Socket socket_;
  FrameReader reader_;
  std::deque<Message> queue_;
  size_t sent_ = 0;            // Bytes of the first message already sent.
  std::vector<iovec> pieces_;  // Kept to spare each write an allocation.
};

class TcpMessenger final : public Messenger {
 public:
  explicit TcpMessenger(std::map<int, Socket> peers) {
    for (auto& [peer, socket] : peers) connections_.try_emplace(peer, peer, std::move(socket));
  }

  void Send(int peer, const Envelope& envelope, std::span<const std::byte> payload) override {
    if (const auto connection = connections_.find(peer); connection != connections_.end()) {
      connection->second.Enqueue(envelope, payload);
    } else {
      error_.Update(absl::InternalError(absl::StrCat("there is no connection to rank ", peer)));
    }
  }

  // Writes last, so that the answers to what it reads leave in the same call.
  absl::StatusOr<bool> Poll(Receiver& receiver) override {
    RETURN_IF_ERROR(error_);
    bool advanced = false;
    for (auto& [peer, connection] : connections_) {
      ASSIGN_OR_RETURN(const bool read, connection.Read(receiver));
      advanced |= read;
    }
    for (auto& [peer, connection] : connections_) {
      ASSIGN_OR_RETURN(const bool wrote, connection.Write());
      advanced |= wrote;
    }
    return advanced;
  }

  bool busy() const override {
    return std::ranges::any_of(std::views::values(connections_), &Connection::busy);
  }

  // Only Poll touches payloads. The sockets stay open, so that the peers hear of the failure's
  // cause before they see its effect.
  void Abort() override {}

 private:
  std::map<int, Connection> connections_;
  absl::Status error_;
};

}  // namespace

std::unique_ptr<Messenger> MakeTcpMessenger(std::map<int, Socket> peers) {
  return std::make_unique<TcpMessenger>(std::move(peers));
}

}  // namespace gradsync
