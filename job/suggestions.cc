#include "job/suggestions.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace gradsync {
namespace {

// Insertions, deletions, substitutions and swaps of neighbours each count one.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> older, previous, row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older = std::exchange(previous, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t substituted = previous[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min({substituted, previous[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::optional<std::string_view> Nearest(std::string_view text,
                                        std::span<const std::string_view> choices) {
  // No choice is nearly this long, and the time for a distance grows with the length.
  if (text.size() > 100) return std::nullopt;
  const std::string word = absl::AsciiStrToLower(text);
  // Of equally near choices, one with the same letters is the likelier.
  const std::string_view closest = std::ranges::min(choices, {}, [&](std::string_view choice) {
    return std::pair(EditDistance(word, choice), !std::ranges::is_permutation(word, choice));
  });
  // At a greater distance, the user meant another word.
  const size_t distance = EditDistance(word, closest);
  if (distance <= word.size() / 3 + 1 && distance < word.size()) return closest;
  if (word.size() < 3) return std::nullopt;
  const auto longer = std::ranges::find_if(
      choices, [&](std::string_view choice) { return absl::StrContains(choice, word); });
  return longer == choices.end() ? std::nullopt : std::optional(*longer);
}

std::string Suggest(std::string_view text, std::span<const std::string_view> choices,
                    std::string_view prefix) {
  if (const auto nearest = Nearest(text, choices)) {
    return absl::StrCat("did you mean ", prefix, *nearest, "?");
  }
  return absl::StrCat("choose from ", prefix, absl::StrJoin(choices, absl::StrCat(", ", prefix)));
}

}  // namespace gradsync
