#ifndef GRADSYNC_JOB_SUGGESTIONS_H_
#define GRADSYNC_JOB_SUGGESTIONS_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace gradsync {

// Returns the choice that `text` is most likely a misspelling of, if any is close.
std::optional<std::string_view> Nearest(std::string_view text,
                                        std::span<const std::string_view> choices);

// Returns "did you mean X?" where a choice is close, and otherwise "choose from X, Y, Z". `prefix`
// goes before each choice.
std::string Suggest(std::string_view text, std::span<const std::string_view> choices,
                    std::string_view prefix = "");

}  // namespace gradsync

#endif  // GRADSYNC_JOB_SUGGESTIONS_H_
