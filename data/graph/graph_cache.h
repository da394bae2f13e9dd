#ifndef GRADSYNC_DATA_GRAPH_GRAPH_CACHE_H_
#define GRADSYNC_DATA_GRAPH_GRAPH_CACHE_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "data/graph/graph.h"
#include "job/workload.h"
#include "proto/graph.pb.h"

namespace gradsync {

v1::PartitionRequest PartitionRequestOf(const GraphModel& model, uint64_t seed, int parts);

// Keeps the partitions of a graph on this host, under a name that is derived from the graph's
// content. The partition with one part is the whole graph, from which the others are cut. Any fault
// in the data gives InvalidArgument, which names the file and the cause.
class GraphCache {
 public:
  // Opens the cache for the request and calls Fill. Fill needs memory for the whole graph, so a
  // filler should call it in a process that then ends.
  using Filler = std::function<absl::Status(const v1::PartitionRequest&)>;

  struct Part {
    v1::Partition partition;
    Graph graph;
    int64_t graph_id = 0;  // A hash of the fingerprint, so the same for every partition.
  };

  static absl::StatusOr<GraphCache> Open(const v1::PartitionRequest& request);

  // Equal on two hosts when they hold the same graph files, whatever their path.
  const std::string& fingerprint() const { return fingerprint_; }

  // Computes the partition unless the cache has an intact copy. If several processes call this, one
  // computes it and the others wait.
  absl::Status Fill() const;

  // These call `fill` if what they need is missing or damaged.
  absl::StatusOr<v1::Partition> Describe(const Filler& fill) const;
  absl::StatusOr<Part> Load(int rank, const Filler& fill) const;

 private:
  GraphCache(v1::PartitionRequest request, std::filesystem::path root, std::string fingerprint)
      : request_(std::move(request)),
        root_(std::move(root)),
        fingerprint_(std::move(fingerprint)) {}

  std::filesystem::path FolderOf(int parts) const;
  absl::StatusOr<Graph> ReadWhole() const;
  absl::Status Store(const Graph& whole, int parts) const;

  v1::PartitionRequest request_;
  std::filesystem::path root_;
  std::string fingerprint_;
};

}  // namespace gradsync

#endif  // GRADSYNC_DATA_GRAPH_GRAPH_CACHE_H_
