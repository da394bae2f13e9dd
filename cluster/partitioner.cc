#include "cluster/partitioner.h"

#include <csignal>
#include <iostream>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/clock.h"
#include "base/status_macros.h"
#include "cluster/process.h"
#include "cluster/programs.h"
#include "data/graph/graph_cache.h"
#include "runtime/argument.h"

namespace gradsync {
namespace {

// Followed by a status's code, as one character, and its message.
constexpr std::string_view kStatusMarker = "gradsync-status:";

}  // namespace

absl::Status PartitionInChild(bool announces, const v1::PartitionRequest& request) {
  ASSIGN_OR_RETURN(CapturedProcess child,
                   CapturedProcess::Start({.arguments = {ProgramPath(), "internal", "partition",
                                                         EncodeAsArgument(request)}}));
  std::optional<ProcessExit> exit = child.ReadUntilExit(Now() + absl::Seconds(3));
  if (!exit && announces) {
    std::cerr << absl::StrCat("gradsync: ", request.parts() > 1 ? "partitioning" : "preparing",
                              " the graph; later runs will reuse the result\n");
  }
  while (!exit) exit = child.ReadUntilExit(absl::InfiniteFuture());
  const std::string& text = child.text;
  if (const size_t marker = text.rfind(kStatusMarker); exit->ok() && marker != std::string::npos) {
    const std::string_view rest = std::string_view(text).substr(marker + kStatusMarker.size());
    return {static_cast<absl::StatusCode>(rest.at(0) - 'A'), rest.substr(1)};
  }
  return absl::InternalError(
      absl::StrCat("the process that reads and partitions the graph ", exit->ToString(),
                   exit->signal == SIGKILL ? ", probably because memory ran out" : "",
                   text.empty() ? "" : ": ", absl::StripAsciiWhitespace(text)));
}

void RunPartitioner(const v1::PartitionRequest& request) {
  const absl::StatusOr<GraphCache> cache = GraphCache::Open(request);
  const absl::Status status = cache.ok() ? cache->Fill() : cache.status();
  std::cout << kStatusMarker << static_cast<char>('A' + status.raw_code()) << status.message();
}

}  // namespace gradsync
