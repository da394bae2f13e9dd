#ifndef GRADSYNC_CLI_VALUES_H_
#define GRADSYNC_CLI_VALUES_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace gradsync {

// What a flag takes.
struct ValueType {
  // Checks what a user wrote, and gives its one canonical spelling: the string itself for a text
  // field, protobuf's text format for any other. Paths are relative to `base`. An error's message
  // completes the sentence "'TEXT' ...".
  using Parser = std::function<absl::StatusOr<std::string>(std::string_view text,
                                                           const std::filesystem::path& base)>;

  std::string placeholder;  // For help; empty for a switch.
  Parser parse;
  std::string_view implied;  // If set, the flag may go without a value, and then has this one.
  bool has_unit = false;     // A space may come before it.
};

ValueType Switch();
ValueType OneOf(std::vector<std::string_view> choices);
ValueType Count(uint64_t least, uint64_t most);
ValueType CountOr(std::string_view word, uint64_t most);
ValueType Real(double below);  // From 0.
ValueType Positive();
ValueType Duration(absl::Duration least);
ValueType CountOrDuration(uint64_t most);  // As text: "100" or "15m".
ValueType Rate();
ValueType TensorSize();
ValueType HostAndPort(int least_port);
ValueType Word();  // Of a command.
ValueType Path(std::string placeholder);
// One of `words`, or else a path.
ValueType PathOr(std::string_view placeholder, std::vector<std::string_view> words);

// The choice that `text` is most likely a slip for, if any is close.
std::optional<std::string_view> Nearest(std::string_view text,
                                        std::span<const std::string_view> choices);

// "did you mean X?" where a choice is close, and otherwise "choose from X, Y, Z". `prefix` goes
// before each.
std::string Suggest(std::string_view text, std::span<const std::string_view> choices,
                    std::string_view prefix = "");

}  // namespace gradsync

#endif  // GRADSYNC_CLI_VALUES_H_
