#include "transport/tcp_messenger.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <deque>
#include <utility>
#include <vector>

#include "tests/status_matchers.h"
#include "transport/frame_reader.h"

namespace gradsync {
namespace {

using Bytes = std::vector<std::byte>;

class TcpMessengerTest : public testing::Test, public Receiver {
 protected:
  TcpMessengerTest() {
    // Unlike TCP, a socket pair has delivered a write by the time it returns.
    std::array<int, 2> fds{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds.data()), 0);
    receiver = To(1, Socket(fds[0]));
    far_end = Socket(fds[1]);
  }

  static std::unique_ptr<Messenger> To(int peer, Socket socket) {
    std::map<int, Socket> peers;
    peers[peer] = std::move(socket);
    return MakeTcpMessenger(std::move(peers));
  }

  absl::StatusOr<std::span<std::byte>> Place(int, const Envelope& envelope) override {
    return std::span(payloads.emplace_back(envelope.chunk.bytes));
  }

  absl::Status Receive(int peer, const Envelope& envelope) override {
    EXPECT_EQ(peer, 1);
    kinds.push_back(envelope.kind);
    return absl::OkStatus();
  }

  absl::Status Hear(StreamFrame frame) {
    EXPECT_OK(far_end.Write({reinterpret_cast<char*>(&frame), sizeof(frame)}).status());
    return receiver->Poll(*this).status();
  }

  std::unique_ptr<Messenger> receiver;
  Socket far_end;
  std::deque<Bytes> payloads;
  std::vector<uint32_t> kinds;
};

TEST_F(TcpMessengerTest, DeliversInOrderMoreThanASocketHolds) {
  const std::unique_ptr<Messenger> sender = To(0, std::move(far_end));
  std::deque<Bytes> sent;
  std::vector<uint32_t> sent_kinds;
  for (uint32_t kind = 0; kind < 300; ++kind) {
    const int64_t bytes = kind % 100 == 1 ? 1'000'004 : 4 * (kind + 1);
    std::span<const std::byte> payload;
    if (kind % 2 == 1) {
      std::ranges::generate(sent.emplace_back(bytes), [next = kind]() mutable {
        return static_cast<std::byte>(next++ % 251);
      });
      payload = sent.back();
    }
    sender->Send(0, {.chunk = {.bytes = bytes}, .kind = kind}, payload);
    sent_kinds.push_back(kind);
  }
  EXPECT_TRUE(sender->busy());
  while (sender->Poll(*this).value() | receiver->Poll(*this).value()) continue;
  EXPECT_EQ(kinds, sent_kinds);
  EXPECT_TRUE(payloads == sent);
  EXPECT_FALSE(sender->busy() || receiver->busy());
}

TEST_F(TcpMessengerTest, AChunkOverTheLimitGetsNoMemory) {
  constexpr int64_t kBytes = kMaxChunkBytes + 4;
  EXPECT_THAT(Hear({{.chunk = {.bytes = kBytes}}, kBytes}), FailsWith("rank 1 sent a malformed"));
  EXPECT_TRUE(payloads.empty());
}

TEST_F(TcpMessengerTest, APayloadMustBeOfItsChunksSize) {
  EXPECT_THAT(Hear({{.chunk = {.bytes = 8}}, 16}), FailsWith("not of its chunk's size"));
  EXPECT_TRUE(payloads.empty());
}

TEST_F(TcpMessengerTest, APeerThatHangsUpMidMessageIsNamed) {
  EXPECT_OK(Hear({{.chunk = {.bytes = 8}}, 8}));
  EXPECT_TRUE(receiver->busy());
  shutdown(far_end.fd(), SHUT_WR);
  EXPECT_THAT(receiver->Poll(*this).status(), FailsWith("lost the connection to rank 1"));
  EXPECT_TRUE(kinds.empty());
}

TEST_F(TcpMessengerTest, ARankThatIsNoPeerIsAnError) {
  receiver->Send(2, {}, {});
  EXPECT_THAT(receiver->Poll(*this).status(), FailsWith("no connection to rank 2"));
}

}  // namespace
}  // namespace gradsync
