#include "cluster/output_relay.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "utf8_validity.h"

namespace gradsync {
namespace {

constexpr std::string_view kMarkStart = "[rank ";

// Python takes a few seconds at most from printing a fatal traceback to its exit.
constexpr absl::Duration kLongestHold = absl::Seconds(10);
constexpr size_t kMostBytes = 64 << 10;

// A syntax error's traceback has no heading.
bool BeginsTraceback(std::string_view line) {
  return line.ends_with("Traceback (most recent call last):") || line.starts_with("  File \"");
}

// Returns the first unindented line after the last frame.
std::string_view ExceptionIn(std::string_view traceback) {
  std::string_view exception;
  for (const std::string_view line : absl::StrSplit(traceback, '\n')) {
    if (line.starts_with("  File \"")) exception = {};
    if (exception.empty() && !line.starts_with(' ')) exception = line;
  }
  return exception;
}

}  // namespace

OutputRelay::OutputRelay(int rank)
    : mark_(absl::StrCat(kMarkStart, rank, "] ")),
      pytorch_mark_(absl::StrCat("[rank", rank, "]: ")) {}

bool OutputRelay::IsRelayed(std::string_view line) { return line.starts_with(kMarkStart); }

std::string OutputRelay::Feed(std::string_view output, absl::Time now) {
  std::string ready;
  for (const char next : output) {
    // Of a progress bar that redraws its line, only the last state is kept.
    if (next != '\n' && line_.ends_with('\r')) line_.clear();
    if (next != '\n') line_ += next;
    if (next != '\n' && line_.size() < kMostBytes) continue;
    std::string_view line = absl::StripSuffix(line_, "\r");
    absl::ConsumePrefix(&line, pytorch_mark_);
    const bool begins = held_.empty() && BeginsTraceback(line);
    if (begins) held_since_ = now;
    absl::StrAppend(begins || !held_.empty() ? &held_ : &ready, line, "\n");
    line_.clear();
  }
  if (now - held_since_ > kLongestHold || held_.size() > kMostBytes)
    ready += std::exchange(held_, {});
  return Marked(ready);
}

std::string OutputRelay::TakeTraceback() {
  if (held_.empty()) return "";
  std::string text = std::exchange(held_, {}) + std::exchange(line_, {});
  absl::StripTrailingAsciiWhitespace(&text);
  // It travels in a protobuf string, which must be valid UTF-8.
  if (!utf8_range::IsStructurallyValid(text))
    std::ranges::replace_if(text, [](char c) { return !absl::ascii_isascii(c); }, '?');
  return absl::StrCat(ExceptionIn(text), "\n", text);
}

void OutputRelay::DropTracebacks() {
  const std::string held = std::exchange(held_, {});
  bool within = false;
  for (const std::string_view line : absl::StrSplit(held, '\n', absl::SkipEmpty())) {
    const bool begins = BeginsTraceback(line);
    if (!within && !begins && !absl::StrContains(line, "above exception"))
      absl::StrAppend(&held_, line, "\n");
    within = begins || (within && line.starts_with(' '));
  }
}

std::string OutputRelay::Finish() {
  const std::string last = Feed(line_.empty() ? "" : "\n", held_since_);
  return last + Marked(std::exchange(held_, {}));
}

std::string OutputRelay::Marked(std::string_view lines) const {
  std::string marked;
  if (!absl::ConsumeSuffix(&lines, "\n")) return marked;
  for (const std::string_view line : absl::StrSplit(lines, '\n'))
    absl::StrAppend(&marked, mark_, line, "\n");
  return marked;
}

}  // namespace gradsync
