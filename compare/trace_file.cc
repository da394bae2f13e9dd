#include "compare/trace_file.h"

#include <google/protobuf/json/json.h>
#include <google/protobuf/wrappers.pb.h>

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace gradsync {
namespace {

using Span = v1::Trace::Span;

// The inside of a JSON string.
std::string Escaped(std::string_view text) {
  google::protobuf::StringValue value;
  value.set_value(text);
  std::string json;
  if (!google::protobuf::json::MessageToJsonString(value, &json).ok()) return "";
  return json.substr(1, json.size() - 2);
}

// Returns "forward" for KIND_FORWARD, and so on.
std::string CategoryOf(const Span& span) {
  return absl::AsciiStrToLower(absl::StripPrefix(v1::Trace::Kind_Name(span.kind()), "KIND_"));
}

// Ranks on one machine share a clock. Others are taken to have left their barrier together.
int64_t OffsetNs(const TracedRun& run, const v1::RankResult& rank) {
  int64_t earliest = rank.trace().origin_ns();
  for (const v1::RankResult& other : run.ranks) {
    if (other.machine() == rank.machine()) earliest = std::min(earliest, other.trace().origin_ns());
  }
  return rank.trace().origin_ns() - earliest;
}

class TraceWriter {
 public:
  void AddRank(const TracedRun& run, const v1::RankResult& rank) {
    ++process_;
    const v1::Trace& trace = rank.trace();
    Name("process_name", 0,
         absl::StrFormat("%s, rank %d on %s%s", run.id, rank.rank(), rank.host(),
                         trace.truncated() ? " (its first spans)" : ""));
    Name("thread_name", 0, "compute");
    std::vector<std::string> names = {"loss"};
    for (const v1::Trace::Stage& stage : trace.stages()) names.push_back(Escaped(stage.name()));
    std::vector<Span> spans(trace.spans().begin(), trace.spans().end());
    std::ranges::stable_sort(spans, {}, &Span::start_ns);

    const int64_t offset_ns = OffsetNs(run, rank);
    std::vector<int64_t> chunk_tracks_free_at;
    for (const Span& span : spans) {
      const bool chunk = span.kind() == v1::Trace::KIND_CHUNK;
      const std::string details = chunk ? absl::StrFormat(R"("chunk":%d,"bytes":%d)", span.chunk(),
                                                          span.bytes() * run.shrink)
                                        : absl::StrFormat(R"("step":%d)", span.step() + 1);
      Add(absl::StrFormat(
          R"("ph":"X","tid":%d,"cat":"%s","name":"%s %s","ts":%.3f,"dur":%.3f,"args":{%s})",
          chunk ? TrackFor(span, chunk_tracks_free_at) : 0, CategoryOf(span), CategoryOf(span),
          names.at(span.stage() + 1), (offset_ns + span.start_ns()) / 1e3, span.duration_ns() / 1e3,
          details));
    }
  }

  std::string Finish() const { return absl::StrCat("{\"traceEvents\":[\n", events_, "\n]}\n"); }

 private:
  // Spans on one track may not overlap.
  int TrackFor(const Span& span, std::vector<int64_t>& free_at) {
    const int track =
        1 + (std::ranges::find_if(free_at, [&](int64_t time) { return time < span.start_ns(); }) -
             free_at.begin());
    if (track > std::ssize(free_at)) {
      free_at.emplace_back();
      Name("thread_name", track, "chunks");
    }
    free_at[track - 1] = span.start_ns() + span.duration_ns();
    return track;
  }

  void Name(std::string_view what, int track, std::string_view name) {
    Add(absl::StrFormat(R"("ph":"M","tid":%d,"name":"%s","args":{"name":"%s"})", track, what,
                        Escaped(name)));
  }

  void Add(std::string_view fields) {
    absl::StrAppendFormat(&events_, R"(%s{"pid":%d,%s})", events_.empty() ? "" : ",\n", process_,
                          fields);
  }

  std::string events_;
  int process_ = 0;
};

}  // namespace

std::string FormatTrace(std::span<const TracedRun> runs) {
  TraceWriter writer;
  for (const TracedRun& run : runs) {
    for (const v1::RankResult& rank : run.ranks) writer.AddRank(run, rank);
  }
  return writer.Finish();
}

}  // namespace gradsync
