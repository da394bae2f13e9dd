#include <string>
#include <vector>

#include "proto/ps.pb.h"
#include "ps/client.h"
#include "ps/shard.h"
#include "ps/shard_server.h"
#include "ps/wire.h"
#include "tests/contract/layouts.h"
#include "tests/status_matchers.h"

namespace gradsync {
namespace {

constexpr ChunkHeader kHeader{{3, 70'000}, 9, DataType::kInt32, Op::kMean, 5, 400};

std::string Flatten(const grpc::ByteBuffer& buffer) {
  grpc::Slice slice;
  EXPECT_TRUE(buffer.DumpToSingleSlice(&slice).ok());
  return {slice.begin(), slice.end()};
}

absl::StatusOr<DecodedChunk> DecodeInPieces(const std::string& bytes, size_t piece) {
  std::vector<grpc::Slice> slices;
  for (size_t i = 0; i < bytes.size(); i += piece) slices.emplace_back(bytes.substr(i, piece));
  return DecodeChunk({slices.data(), slices.size()});
}

TEST(Wire, PointsAtThePayloadAndKeepsItAlive) {
  const auto payload = std::make_shared<std::vector<std::byte>>(400);
  {
    const auto chunk = DecodeChunk(EncodeChunk(kHeader, *payload, payload));
    ASSERT_OK(chunk.status());
    EXPECT_EQ(chunk->payload[0].data(), payload->data());
    EXPECT_EQ(payload.use_count(), 2);
  }
  EXPECT_EQ(payload.use_count(), 1);
}

TEST(Wire, IsTheMessageOfTheSchemaHoweverItIsSliced) {
  std::string payload(400, 'x');
  payload.front() = 'a';
  const std::string bytes =
      Flatten(EncodeChunk(kHeader, std::as_bytes(std::span(payload)), nullptr));
  v1::PsChunk proto;
  ASSERT_TRUE(proto.ParseFromString(bytes));
  EXPECT_EQ(proto.header().index(), 70'000U);
  EXPECT_EQ(proto.payload(), payload);
  for (const size_t piece : {1, 7, 1000}) {
    const auto chunk = DecodeInPieces(proto.SerializeAsString(), piece);
    ASSERT_OK(chunk.status());
    EXPECT_TRUE(chunk->header == kHeader);
    std::string gathered(400, '\0');
    Concatenate(chunk->payload, std::as_writable_bytes(std::span(gathered)));
    EXPECT_EQ(gathered, payload);
  }
}

TEST(Wire, RefusesWhatIsCutPaddedOrOfNoKnownType) {
  const std::vector<std::byte> payload(400);
  const std::string bytes = Flatten(EncodeChunk(kHeader, payload, nullptr));
  for (size_t length = 0; length < bytes.size(); ++length) {
    EXPECT_FALSE(DecodeInPieces(bytes.substr(0, length), 50).ok());
  }
  EXPECT_FALSE(DecodeInPieces(bytes + "x", 50).ok());
  ChunkHeader header = kHeader;
  header.type = static_cast<DataType>(99);
  EXPECT_THAT(DecodeChunk(EncodeChunk(header, payload, nullptr)).status(),
              FailsWith("unknown type"));
  EXPECT_THAT(DecodeChunk(EncodeChunk(kHeader, std::span(payload).first(7), nullptr)).status(),
              FailsWith("cannot have 7 bytes"));
}

TEST(SendWindow, WritesOneChunkAtATimeAndWaitsForCredit) {
  SendWindow window(/*bytes=*/1);
  const auto next = [&] { return window.Next().value_or(ChunkId{0, 99}).index; };
  for (const uint32_t index : {1, 2, 3}) window.Enqueue({0, index}, 8);
  EXPECT_EQ(next(), 1U);
  EXPECT_FALSE(window.Next().has_value());
  window.OnWritten();
  EXPECT_EQ(next(), 2U);  // Two chunks fit any window.
  window.OnWritten();
  EXPECT_FALSE(window.Next().has_value());
  EXPECT_FALSE(window.OnResult({0, 3}));
  EXPECT_TRUE(window.OnResult({0, 1}));
  EXPECT_EQ(next(), 3U);
  window.OnWritten();
  window.Enqueue({0, 0}, 8);
  EXPECT_TRUE(window.Close());
  EXPECT_FALSE(window.Close());
  EXPECT_FALSE(window.Next().has_value());
}

TEST(ShardFanOut, BeginsAfterItsOwnShard) {
  const ShardFanOut fan_out = {.pacing = kPsPacing, .shards = 3, .own_index = 4};
  EXPECT_THAT((std::vector{fan_out.TurnOf(2), fan_out.TurnOf(0), fan_out.TurnOf(1)}),
              testing::ElementsAre(0, 1, 2));
}

TEST(HostGroup, SharesOutTheShardsAndKeepsEachColocatedOneWithItsWorker) {
  const Topology topology = TopologyOf("ababa", 5);
  const HostGroup colocated(topology, /*rank=*/2, /*shards=*/5, /*colocated=*/true);
  EXPECT_THAT(colocated.delegates(), testing::ElementsAre(0, 0, 1, 1, 2));
  EXPECT_EQ(colocated.ToShards(kPsPacing, /*local_rank=*/2, /*rank=*/4).connections, 1);
  const HostGroup dedicated(topology, /*rank=*/2, /*shards=*/2, /*colocated=*/false);
  EXPECT_THAT(dedicated.delegates(), testing::ElementsAre(0, 1));
  EXPECT_EQ(dedicated.ToDelegates(kPsPacing, /*local_rank=*/2).connections, 2);
}

TEST(HostGroup, SumsOnlyWhereThatSparesALinkAndNoWorkerIsStale) {
  EXPECT_TRUE(SumsWithinHosts({.workers = 4, .worker_hosts = 2}));
  EXPECT_TRUE(SumsWithinHosts({.workers = 4, .worker_hosts = 1, .shard_on_another_host = true}));
  EXPECT_FALSE(SumsWithinHosts({.workers = 4, .worker_hosts = 1}));
  EXPECT_FALSE(SumsWithinHosts({.workers = 4, .worker_hosts = 4}));
  EXPECT_FALSE(SumsWithinHosts({.workers = 4, .worker_hosts = 2, .shards_update_weights = true}));
}

TEST(Shard, RefusesASecondCopyOrAnotherSize) {
  Shard shard(3, BufferPool());
  const std::vector<std::byte> bytes(800);
  const auto add = [&](int rank, int64_t size) {
    ChunkHeader header = kHeader;
    header.bytes = size;
    const std::span<const std::byte> payload = std::span(bytes).first(size);
    return shard.Add({rank}, header, {&payload, 1}).status();
  };
  EXPECT_OK(add(0, 400));
  EXPECT_THAT(add(0, 400), FailsWith("rank 0 sent it twice"));
  EXPECT_THAT(add(1, 800), FailsWith("but rank 1 for a mean of 800 bytes"));
}

TEST(Shard, InRankOrderEveryOrderOfArrivalGivesTheSameBits) {
  constexpr std::array kCopies = {1e8F, 1.0F, -1e8F, 3.0F};
  const auto sum = [&](const std::array<int, 4>& ranks, SumOrder order) {
    Shard shard(4, BufferPool());
    std::optional<Buffer> result;
    for (const int rank : ranks) {
      const std::span<const std::byte> payload = std::as_bytes(std::span(&kCopies[rank], 1));
      result = shard.Add({rank, order}, {.bytes = sizeof(float)}, {&payload, 1}).value();
    }
    EXPECT_EQ(shard.queued_bytes(), 0);
    return *reinterpret_cast<const float*>(result.value().data.data());
  };
  EXPECT_EQ(sum({0, 2, 1, 3}, SumOrder::kArrival), 4);
  std::array ranks = {0, 1, 2, 3};
  do {
    EXPECT_EQ(sum(ranks, SumOrder::kRank), 3);
  } while (std::ranges::next_permutation(ranks).found);
}

TEST(Shard, TakesAHostsSumForAllItsWorkers) {
  for (const SumOrder order : {SumOrder::kArrival, SumOrder::kRank}) {
    Shard shard(5, BufferPool());
    const auto add = [&](int rank, int workers, float sum) {
      const std::span<const std::byte> payload = std::as_bytes(std::span(&sum, 1));
      return shard.Add({rank, order, workers}, {.op = Op::kMean, .bytes = 4}, {&payload, 1})
          .value();
    };
    EXPECT_FALSE(add(3, 2, 20).has_value());
    EXPECT_EQ(*reinterpret_cast<const float*>(add(0, 3, 15).value().data.data()), 7);
  }
}

TEST(ShardServer, RefusesAStreamThatSpeaksForARankThatHasOne) {
  const auto server = ShardServer::Start(4, {std::string(kLoopback)}).value();
  const auto connect = [&](int rank, int workers) {
    return server->Connect({.rank = rank, .summed_workers = workers}, [](auto&&, auto&&) {});
  };
  EXPECT_OK(connect(1, 2));
  for (const auto& [rank, workers] : {std::pair(2, 1), {0, 2}, {3, 2}}) {
    EXPECT_THAT(connect(rank, workers), FailsWith("already connected"));
  }
}

TEST(ShardServer, NeverSharesAPort) {
  const auto first = ShardServer::Start(1, {std::string(kLoopback)});
  ASSERT_OK(first.status());
  EXPECT_THAT(ShardServer::Start(1, (*first)->address()).status(), FailsWith("port is in use"));
}

}  // namespace

}  // namespace gradsync
