#ifndef GRADSYNC_WORKER_GRAPH_NUMBERED_HEADERS_H_
#define GRADSYNC_WORKER_GRAPH_NUMBERED_HEADERS_H_

#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "worker/graph/ogb.h"

namespace gradsync {

// Returns the paths of the files that start with a header that numbers their columns, as pandas
// writes it. A first line of "0" or "0,1" may as well be a node, a class or an edge, so this asks
// the counts and the other files. InvalidArgument if they leave a real doubt.
absl::StatusOr<std::set<std::string>> FindNumberedHeaders(const OgbFiles& files);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_GRAPH_NUMBERED_HEADERS_H_
