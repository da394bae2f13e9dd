#include "cluster/partitioner.h"

#include <csignal>
#include <iostream>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "cluster/process.h"
#include "cluster/programs.h"
#include "core/clock.h"
#include "core/status_macros.h"
#include "runtime/word.h"
#include "worker/graph/graph_cache.h"

namespace gradsync {
namespace {

// Followed by a status's code, as one character, and its message.
constexpr std::string_view kStatusMarker = "gradsync-status:";

}  // namespace

absl::Status PartitionInChild(bool speaks, const v1::Job& job) {
  ASSIGN_OR_RETURN(const auto output, OutputPipe::Open());
  ASSIGN_OR_RETURN(
      const auto child,
      Process::Start({.arguments = {ProgramPath(), "internal", "partition", ToWord(job)},
                      .output_fd = output->write_fd()}));
  std::string text;
  std::optional<ProcessExit> exit = output->ReadUntilExit(*child, Now() + absl::Seconds(3), text);
  if (!exit && speaks) {
    std::cerr << absl::StrCat("gradsync: ", job.workers() > 1 ? "partitioning" : "preparing",
                              " the graph, once for all later runs\n");
  }
  while (!exit) exit = output->ReadUntilExit(*child, absl::InfiniteFuture(), text);
  if (const size_t marker = text.rfind(kStatusMarker); exit->ok() && marker != std::string::npos) {
    const std::string_view rest = std::string_view(text).substr(marker + kStatusMarker.size());
    return {static_cast<absl::StatusCode>(rest.at(0) - 'A'), rest.substr(1)};
  }
  return absl::InternalError(
      absl::StrCat("the process that reads and partitions the graph ", exit->ToString(),
                   exit->signal == SIGKILL ? ", as when memory runs out" : "",
                   text.empty() ? "" : ": ", absl::StripAsciiWhitespace(text)));
}

void RunPartitioner(const v1::Job& job) {
  const absl::StatusOr<GraphCache> cache = GraphCache::Open(job);
  const absl::Status status = cache.ok() ? cache->Fill() : cache.status();
  std::cout << kStatusMarker << static_cast<char>('A' + status.raw_code()) << status.message();
}

}  // namespace gradsync
