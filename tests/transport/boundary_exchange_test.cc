#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <memory>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "tests/memory_network.h"
#include "tests/status_matchers.h"
#include "transport/grpc_messenger.h"
#include "transport/polled_exchange.h"
#include "transport/swap_protocol.h"

namespace gradsync {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

using Values = std::vector<float>;

constexpr size_t kChunkElements = 8192;

// One of two ranks, whose messages go when the test says so.
struct Side final : Sender {
  explicit Side(int own_rank) : rank(own_rank) {}

  void Send(int, const Envelope& envelope, std::span<const std::byte> payload) override {
    sent.emplace_back(envelope, payload);
  }

  absl::Status DeliverOne(Side& other) {
    const auto [envelope, payload] = sent.front();
    sent.pop_front();
    if (!payload.empty()) {
      const auto place = other.swaps.Place(rank, envelope);
      if (!place.ok()) return place.status();
      std::ranges::copy(payload, place->begin());
    }
    return other.swaps.Receive(rank, envelope);
  }

  absl::Status Start(std::span<const float> out, std::span<float> in) {
    return swaps.Start({{1 - rank, out, in}}, [this, swap = started++] { done.push_back(swap); });
  }

  int rank;
  int started = 0;
  std::deque<std::pair<Envelope, std::span<const std::byte>>> sent;
  std::vector<int> done;
  SwapProtocol swaps{*this, [](Traffic) {}};
};

TEST(SwapProtocol, NothingGoesUntilItsReceiverAsksAndThenOnlyAWindow) {
  Side giver(0);
  Side taker(1);
  const Values out(20 * kChunkElements, 1);
  Values in(out.size());
  ASSERT_OK(giver.Start(out, {}));
  EXPECT_THAT(giver.sent, IsEmpty());
  ASSERT_OK(taker.Start({}, in));
  ASSERT_OK(taker.DeliverOne(giver));
  EXPECT_THAT(giver.sent, SizeIs(3));
  ASSERT_OK(giver.DeliverOne(taker));
  ASSERT_OK(taker.DeliverOne(giver));
  EXPECT_THAT(giver.sent, SizeIs(3));
}

TEST(SwapProtocol, AnEarlierSwapEndsFirstThoughBothAreOnTheirWay) {
  Side giver(0);
  Side taker(1);
  const Values large(40 * kChunkElements + 3, 1);
  const Values small(25 * kChunkElements, 2);
  Values large_in(large.size());
  Values small_in(small.size());
  // Both requests come before the giver has started anything.
  ASSERT_OK(taker.Start({}, large_in));
  ASSERT_OK(taker.Start({}, small_in));
  while (!taker.sent.empty()) ASSERT_OK(taker.DeliverOne(giver));
  ASSERT_OK(giver.Start(large, {}));
  ASSERT_OK(giver.Start(small, {}));
  while (!giver.sent.empty()) {
    ASSERT_OK(giver.DeliverOne(taker));
    ASSERT_OK(taker.DeliverOne(giver));
  }
  EXPECT_THAT(giver.done, ElementsAre(0, 1));
  EXPECT_THAT(taker.done, ElementsAre(0, 1));
  EXPECT_TRUE(large_in == large && small_in == small);
}

TEST(SwapProtocol, RanksThatDisagreeOnASizeGetAnError) {
  Side giver(0);
  Side taker(1);
  Values values(10);
  ASSERT_OK(giver.Start(std::span(values).first(7), {}));
  ASSERT_OK(taker.Start({}, values));
  EXPECT_THAT(taker.DeliverOne(giver), FailsWith("rank 1 expects 10 values"));
}

TEST(SwapProtocol, MessagesThatFitNoSwapAreRefused) {
  Side side(0);
  Values values(10);
  ASSERT_OK(side.Start({}, values));
  for (const Envelope& stray : {Envelope{.chunk = {.id = {0, 0}, .bytes = 44}, .kind = 1},
                                Envelope{.chunk = {.id = {0, 1}, .bytes = 40}, .kind = 1},
                                Envelope{.chunk = {.id = {5, 0}, .bytes = 40}, .kind = 1},
                                Envelope{.chunk = {.id = {0, 0}, .bytes = 40}, .kind = 2},
                                Envelope{.chunk = {.id = {0, 0}, .bytes = 40}, .kind = 9}}) {
    EXPECT_THAT(side.swaps.Place(1, stray).status(), FailsWith("no boundary swap expects"));
    EXPECT_THAT(side.swaps.Receive(1, stray), FailsWith("no boundary swap expects"));
  }
}

class Exchange : public testing::TestWithParam<std::string> {
 protected:
  static constexpr int kRanks = 3;

  // The last rank shows its own token.
  void Connect(const std::string& last_token = "secret") {
    MemoryNetwork memory(kRanks);
    std::vector<GrpcMessenger*> servers;
    std::vector<std::string> targets;
    for (int rank = 0; rank < kRanks; ++rank) {
      BoundaryWiring wiring{std::make_shared<ProgressThread>(), memory.Connect(rank)};
      if (GetParam() == "grpc") {
        auto messenger =
            GrpcMessenger::Listen(rank, {"127.0.0.1"}, {rank + 1 < kRanks ? "secret" : last_token},
                                  [thread = wiring.thread.get()] { thread->Post([] {}); })
                .value();
        targets.push_back(rank == 0 ? messenger->unix_socket() : messenger->address().ToString());
        servers.push_back(messenger.get());
        wiring.messenger = std::move(messenger);
        wiring.wakes_thread = true;
      }
      wiring.on_error = [this, rank](const absl::Status& status) { ranks[rank]->Abort(status); };
      ranks[rank] = MakeBoundaryExchange(std::move(wiring));
    }
    for (GrpcMessenger* server : servers) server->SetPeers(targets);
  }

  std::array<std::unique_ptr<BoundaryExchange>, kRanks> ranks;
};

TEST_P(Exchange, ManySwapsOfAnySizeArriveWholeThoughOneRankStartsAllOfItsOwnFirst) {
  Connect();
  constexpr int kSwaps = 12;
  constexpr std::array<size_t, 6> kSizes = {0, 0, 1, kChunkElements, kChunkElements + 1, 300'001};
  std::mt19937 random(1);
  // By swap, sender and receiver.
  std::map<std::array<int, 3>, Values> sent;
  std::map<std::array<int, 3>, Values> received;
  const auto link = [&](std::array<int, 3> key) {
    if (sent.contains(key)) return key;
    sent[key].resize(kSizes[random() % kSizes.size()]);
    std::iota(sent[key].begin(), sent[key].end(), static_cast<float>(random() % 1000));
    received[key].resize(sent[key].size());
    return key;
  };
  std::vector<Ticket> tickets;
  int64_t first_ranks_bytes = 0;
  for (int rank = 0; rank < kRanks; ++rank) {
    for (int swap = 0; swap < kSwaps; ++swap) {
      std::vector<PeerBuffers> buffers;
      for (const int peer : {(rank + 1) % kRanks, (rank + 2) % kRanks}) {
        buffers.push_back(
            {peer, sent[link({swap, rank, peer})], received[link({swap, peer, rank})]});
        if (rank == 0) first_ranks_bytes += static_cast<int64_t>(buffers.back().out.size_bytes());
      }
      tickets.push_back(ranks[rank]->Swap(buffers, nullptr));
    }
  }
  for (const Ticket& ticket : tickets) ASSERT_OK(ticket.Wait());
  EXPECT_TRUE(received == sent);
  EXPECT_EQ(ranks[0]->traffic().bytes_sent, first_ranks_bytes);
}

TEST_P(Exchange, AFailureEndsPendingAndLaterTicketsAndLetsGoOfTheValues) {
  Connect();
  auto values = std::make_shared<Values>(100);
  const std::weak_ptr<Values> watched = values;
  const Ticket pending = ranks[0]->Swap({{.peer = 1, .in = *values}}, values);
  values.reset();
  EXPECT_EQ(pending.WaitFor(absl::Milliseconds(50)), std::nullopt);
  EXPECT_FALSE(watched.expired());
  ranks[0]->Abort(absl::UnavailableError("rank 2 died"));
  EXPECT_THAT(pending.Wait(), FailsWith("rank 2 died"));
  EXPECT_THAT(ranks[0]->Swap({}, nullptr).Wait(), FailsWith("rank 2 died"));
  EXPECT_TRUE(watched.expired());
}

INSTANTIATE_TEST_SUITE_P(Over, Exchange, testing::Values("memory", "grpc"),
                         [](const auto& over) { return over.param; });

class GrpcExchange : public Exchange {};

TEST_P(GrpcExchange, APeerThatHasGoneIsNamed) {
  Connect();
  ranks[1].reset();
  Values values(100);
  EXPECT_THAT(ranks[0]->Swap({{.peer = 1, .in = values}}, nullptr).Wait(), FailsWith("rank 1 at"));
}

TEST_P(GrpcExchange, ARankWithAnotherTokenIsRefused) {
  Connect("another");
  Values values(100);
  EXPECT_THAT(ranks[2]->Swap({{.peer = 1, .in = values}}, nullptr).Wait(),
              FailsWith("the token is wrong"));
}

INSTANTIATE_TEST_SUITE_P(Over, GrpcExchange, testing::Values("grpc"),
                         [](const auto& over) { return over.param; });

}  // namespace
}  // namespace gradsync
