#ifndef GRADSYNC_WORKER_GRAPH_GRAPH_CACHE_H_
#define GRADSYNC_WORKER_GRAPH_GRAPH_CACHE_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "proto/graph.pb.h"
#include "proto/job.pb.h"
#include "worker/graph/graph.h"

namespace gradsync {

// The partitions of a job's graph, kept on this host under a name that follows from the graph's
// content. That of one part is the whole graph, from which the others are cut. Whatever is wrong
// with the data gives InvalidArgument, naming the file and the cause.
class GraphCache {
 public:
  // Has Fill called for the job. That takes the memory of the whole graph, so it should happen in a
  // process that then ends.
  using Filler = std::function<absl::Status(const v1::Job&)>;

  struct Part {
    v1::Partition partition;
    Graph graph;
    int64_t graph_id = 0;  // A hash of the fingerprint, so the same for every partition.
  };

  // The partition in question has a part for each of the job's workers.
  static absl::StatusOr<GraphCache> Open(const v1::Job& job);

  // Equal on two hosts when they hold the same graph, wherever it lies.
  const std::string& fingerprint() const { return fingerprint_; }

  // Computes the partition unless it is there and sound. Of several processes, one does and the
  // others wait for it.
  absl::Status Fill() const;

  // These call `fill` if what they need is missing or damaged.
  absl::StatusOr<v1::Partition> Describe(const Filler& fill) const;
  absl::StatusOr<Part> Load(int rank, const Filler& fill) const;

 private:
  GraphCache(v1::Job job, std::filesystem::path root, std::string fingerprint)
      : job_(std::move(job)), root_(std::move(root)), fingerprint_(std::move(fingerprint)) {}

  std::filesystem::path FolderOf(int parts) const;
  absl::StatusOr<Graph> ReadWhole() const;
  absl::Status Store(const Graph& whole, int parts) const;

  v1::Job job_;
  std::filesystem::path root_;
  std::string fingerprint_;
};

// Identifies the graph in the job's folder by its nodes, edges and split, so it stays the same when
// the files are moved, unpacked or saved in another dialect. Empty for a synthetic graph.
absl::StatusOr<std::string> FingerprintOfGraph(v1::Job job, const GraphCache::Filler& fill);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_GRAPH_GRAPH_CACHE_H_
