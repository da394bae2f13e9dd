#ifndef GRADSYNC_WORKER_GRAPH_OGB_H_
#define GRADSYNC_WORKER_GRAPH_OGB_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/graph/graph.h"

namespace gradsync {

// The Open Graph Benchmark's raw layout, for one graph whose nodes have a class each. Whatever is
// wrong with the data gives InvalidArgument, naming the file and the cause.

// The paths of its files. Those that may be missing are then empty.
struct OgbFiles {
  std::string edges, features, labels, training;
  std::string validation, test, node_count, edge_count;

  std::vector<std::string> All() const {
    return {edges, features, labels, training, validation, test, node_count, edge_count};
  }
};

// `data` is the folder that holds raw/ and split/, or else one of the folders in split/. This gives
// the former, under which all of the files lie.
std::string OgbRootOf(const std::string& data);

absl::StatusOr<OgbFiles> FindOgbFiles(const std::string& data);

absl::StatusOr<Graph> ReadOgb(const OgbFiles& files);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_GRAPH_OGB_H_
