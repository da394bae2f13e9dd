#include "data/graph/graph_cache.h"

#include <chrono>
#include <fstream>
#include <thread>
#include <vector>

#include "tests/data/graph/graph_folder.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;
using testing::UnorderedElementsAre;

class Cache : public GraphFolder {
 protected:
  Cache() {
    request.set_data(data);
    request.set_parts(2);
    request.set_at_random(true);
  }

  GraphCache::Part Load(int rank) {
    const GraphCache cache = GraphCache::Open(request).value();
    return cache.Load(rank, [&](const v1::PartitionRequest&) { return ++fills, cache.Fill(); })
        .value();
  }

  fs::path GraphsFolder() const {
    return folder / "cache/graphs-2" / GraphCache::Open(request).value().fingerprint();
  }

  v1::PartitionRequest request;
  int fills = 0;
};

TEST_F(Cache, IsFilledOnceForTheSameContentWhereverItLies) {
  const std::string digest = Load(0).partition.digest();
  fs::rename(data, folder / "moved");
  request.set_data(folder / "moved");
  EXPECT_EQ(Load(1).partition.digest(), digest);
  EXPECT_EQ(fills, 1);
  EXPECT_EQ(std::distance(fs::recursive_directory_iterator(folder / "moved"), {}), 9);
}

TEST_F(Cache, AChangeThatKeepsAFilesSizeAndTimeIsNoticed) {
  EXPECT_EQ(Load(0).partition.classes(), 3);
  const auto written = fs::last_write_time(data / "raw/node-label.csv");
  Write("raw/node-label.csv", "0\n1\n5\n1\n");
  fs::last_write_time(data / "raw/node-label.csv", written);
  EXPECT_EQ(Load(0).partition.classes(), 6);
}

TEST_F(Cache, ARankReadsOnlyItsOwnPartAndMendsOneThatIsDamaged) {
  const GraphCache::Part first = Load(0);
  fs::remove_all(GraphsFolder() / "whole");
  fs::resize_file(GraphsFolder() / "random-2-0/part-1.safetensors", 100);
  EXPECT_EQ(Load(0).graph.inputs, first.graph.inputs);
  EXPECT_EQ(fills, 1);
  EXPECT_EQ(Load(1).partition.digest(), first.partition.digest());
  std::ofstream(GraphsFolder() / "random-2-0/partition.json") << R"({"format": 1})";
  EXPECT_EQ(Load(0).partition.digest(), first.partition.digest());
  EXPECT_EQ(fills, 3);
}

TEST_F(Cache, SeveralFillersAtOnceLeaveOnePartition) {
  request.set_data("synthetic");
  request.set_nodes(2000);
  request.set_edges(9000);
  const GraphCache cache = GraphCache::Open(request).value();
  {
    std::vector<std::jthread> fillers(4);
    for (std::jthread& filler : fillers) filler = std::jthread([&] { EXPECT_OK(cache.Fill()); });
  }
  EXPECT_EQ(Load(1).partition.edges(), 9000);
  EXPECT_EQ(fills, 0);
  EXPECT_EQ(std::distance(fs::directory_iterator(GraphsFolder()), {}), 3);
}

TEST_F(Cache, AGraphThatLayUnusedForAMonthGoesWhenAnotherComes) {
  Load(0);
  const fs::path old = GraphsFolder();
  fs::last_write_time(old, fs::file_time_type::clock::now() - std::chrono::days(31));
  Write("split/a/train.csv", "1\n");
  request.set_parts(1);
  EXPECT_THAT(Load(0).graph.roles, UnorderedElementsAre(0, kTraining, kValidation, kTest));
  EXPECT_FALSE(fs::exists(old));
}

TEST_F(Cache, AFolderThatCannotBeMadeNamesTheVariable) {
  std::ofstream(folder / "cache") << "a file";
  EXPECT_THAT(GraphCache::Open(request).value().Fill(), FailsWith("GRADSYNC_CACHE"));
}

}  // namespace
}  // namespace gradsync
