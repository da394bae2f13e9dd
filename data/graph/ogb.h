#ifndef GRADSYNC_DATA_GRAPH_OGB_H_
#define GRADSYNC_DATA_GRAPH_OGB_H_

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "data/graph/graph.h"

namespace gradsync {

// The Open Graph Benchmark's raw layout, for one graph whose nodes have a class each. Whatever is
// wrong with the data gives InvalidArgument, naming the file and the cause.

// The paths of the graph's files. An optional file that is missing has an empty path.
struct OgbFiles {
  std::string edges, features, labels, training;
  std::string validation, test, node_count, edge_count;

  std::vector<std::string> All() const {
    return {edges, features, labels, training, validation, test, node_count, edge_count};
  }
};

// `data` is the folder that holds raw/ and split/, or else one of the folders in split/.

absl::StatusOr<OgbFiles> FindOgbFiles(const std::string& data);

absl::StatusOr<Graph> ReadOgb(const OgbFiles& files);

// Returns the paths of the files that start with a header that numbers their columns, as pandas
// writes it. A first line of "0" or "0,1" could also be a node, a class or an edge, so this
// consults the counts and the other files. InvalidArgument if they leave the question open.
absl::StatusOr<std::set<std::string>> FindNumberedHeaders(const OgbFiles& files);

}  // namespace gradsync

#endif  // GRADSYNC_DATA_GRAPH_OGB_H_
