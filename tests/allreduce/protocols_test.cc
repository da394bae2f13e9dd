// Drives the protocols on one thread, a message at a time, in seeded orders.

#include <algorithm>
#include <map>
#include <memory>
#include <random>
#include <vector>

#include "allreduce/allreduce_backend.h"
#include "allreduce/ring.h"
#include "allreduce/sequencer.h"
#include "tests/status_matchers.h"
#include "transport/memory_network.h"

namespace gradsync {
namespace {

using testing::Each;

// Ends each chunk at once, and remembers their order.
class RecordingCollective final : public Collective {
 public:
  explicit RecordingCollective(std::vector<ChunkId>& order) : order_(order) {}

  absl::Status Launch(const Chunk& chunk) override {
    order_.push_back(chunk.header.id);
    ended_.push_back(chunk.header.id);
    return absl::OkStatus();
  }
  absl::StatusOr<std::vector<ChunkId>> Poll() override { return std::exchange(ended_, {}); }

 private:
  std::vector<ChunkId>& order_;
  std::vector<ChunkId> ended_;
};

// Ranks with chunks of one int32 each, and a window of two.
class Ranks {
 public:
  struct Rank {
    std::unique_ptr<Messenger> messenger;
    std::unique_ptr<Protocol> protocol;
    std::map<uint32_t, int32_t> values;
    std::vector<uint32_t> done;
    std::vector<ChunkId> launched;
    Traffic traffic;
  };

  Ranks(Algorithm algorithm, int workers) : all(workers) {
    MemoryNetwork network(workers);
    for (int index = 0; Rank& rank : all) {
      rank.messenger = network.Connect(index);
      const ProtocolContext context{
          index++, workers, 0, 8, rank.messenger.get(), [&rank](ChunkId id, Traffic traffic) {
            rank.done.push_back(id.index);
            rank.traffic.bytes_sent += traffic.bytes_sent;
            rank.traffic.bytes_received += traffic.bytes_received;
          }};
      if (algorithm == Algorithm::kRing) {
        rank.protocol = std::make_unique<Ring>(context);
      } else {
        rank.protocol = std::make_unique<Sequencer>(
            context, std::make_unique<RecordingCollective>(rank.launched));
      }
    }
  }

  void Start(int rank, uint32_t index) {
    int32_t& value = all[rank].values[index] = 1 << rank;
    EXPECT_OK(all[rank].protocol->Start(
        {.header = {.id = {0, index}, .type = DataType::kInt32, .bytes = 4},
         .owner = static_cast<int>(index % all.size()),
         .data = std::as_writable_bytes(std::span(&value, 1))}));
  }

  bool Step(int rank) {
    return all[rank].messenger->Poll(*all[rank].protocol).value() |
           all[rank].protocol->Poll().value();
  }

  // Returns how many steps that took.
  int Settle() {
    for (int steps = 0;;) {
      const int before = steps;
      for (int rank = 0; rank < std::ssize(all); ++rank) steps += Step(rank) ? 1 : 0;
      if (steps == before) return steps;
    }
  }

  void StartAllAtRandom(int chunks, std::mt19937& random) {
    std::vector<std::pair<int, uint32_t>> starts;
    for (int rank = 0; rank < std::ssize(all); ++rank) {
      for (int index = 0; index < chunks; ++index) starts.emplace_back(rank, index);
    }
    std::ranges::shuffle(starts, random);
    for (const auto& [rank, index] : starts) {
      Start(rank, index);
      while (random() % 4 != 0) Step(random() % all.size());
    }
  }

  std::vector<Rank> all;
};

TEST(Ring, SumsInAnyOrderAndSendsTheOptimalAmount) {
  for (int seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const int workers = 2 + seed % 6;
    Ranks ranks(Algorithm::kRing, workers);
    ranks.StartAllAtRandom(3 * workers, random);
    ranks.Settle();
    for (const Ranks::Rank& rank : ranks.all) {
      ASSERT_EQ(std::ssize(rank.done), 3 * workers) << "seed " << seed;
      EXPECT_THAT(rank.values, Each(testing::Pair(testing::_, (1 << workers) - 1)));
      EXPECT_EQ(rank.traffic.bytes_sent, 2 * (workers - 1) * 3 * 4);
      EXPECT_EQ(rank.traffic.bytes_received, rank.traffic.bytes_sent);
    }
  }
}

TEST(Ring, AnUrgentChunkOvertakesThoseSubmittedBeforeIt) {
  Ranks ranks(Algorithm::kRing, 4);
  for (int rank = 0; rank < 4; ++rank) {
    for (uint32_t index = 1; index <= 200; ++index) ranks.Start(rank, index);
    ranks.Start(rank, 0);
  }
  ranks.Settle();
  for (const Ranks::Rank& rank : ranks.all) {
    ASSERT_EQ(rank.done.size(), 201U);
    EXPECT_LT(std::ranges::find(rank.done, 0U) - rank.done.begin(), 20);
  }
}

TEST(Ring, ARankThatIsAheadDoesNotHoldUpWhatAllHave) {
  Ranks ranks(Algorithm::kRing, 2);
  for (uint32_t index = 0; index < 40; ++index) ranks.Start(0, index);
  for (uint32_t index = 20; index < 40; ++index) ranks.Start(1, index);
  ranks.Settle();
  for (const Ranks::Rank& rank : ranks.all) EXPECT_EQ(rank.done.size(), 20U);
}

TEST(Ring, ARankThatIsFarAheadSendsABoundedAmount) {
  Ranks ranks(Algorithm::kRing, 2);
  for (uint32_t index = 0; index < 200; ++index) ranks.Start(0, index);
  // Nine windows of two chunks, and an answer to each.
  EXPECT_LE(ranks.Settle(), 9 * 2 * 2);
}

TEST(Sequencer, GivesEveryRankOneOrder) {
  for (int seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    Ranks ranks(Algorithm::kMpi, 2 + seed % 4);
    ranks.StartAllAtRandom(20, random);
    ranks.Settle();
    for (const Ranks::Rank& rank : ranks.all) {
      EXPECT_EQ(rank.done.size(), 20U);
      EXPECT_TRUE(rank.launched == ranks.all[0].launched);
    }
  }
}

TEST(Auto, LeavesTheRingOnlyForSmallChunksOnManyRanks) {
  EXPECT_EQ(ChooseAlgorithm(64, 2), Algorithm::kRing);
  EXPECT_EQ(ChooseAlgorithm(64, 16), Algorithm::kMpi);
  EXPECT_EQ(ChooseAlgorithm(1 << 20, 16), Algorithm::kRing);
}

}  // namespace

}  // namespace gradsync
