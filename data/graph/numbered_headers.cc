#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "data/files.h"
#include "data/graph/csv.h"
#include "data/graph/ogb.h"

namespace gradsync {
namespace {

enum class FirstLine {
  kTellsNothing,  // It has names, it makes no difference, or there is none.
  kData,
  kHeader,
  kEither,
};

// A file's rows and its highest whole number. A numbered header counts as a row.
struct Tally {
  int64_t rows = 0;
  int64_t highest = -1;
};

absl::StatusOr<Tally> TallyOf(const std::string& path, bool needs_highest = false) {
  Tally tally;
  if (path.empty()) return tally;
  const auto take = [&](Fields fields) {
    ++tally.rows;
    for (const std::string_view field : fields.first(needs_highest ? fields.size() : 0))
      tally.highest = std::max(tally.highest, ParseWholeNumber(field).value_or(-1));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ReadCsv(path, {}, take).status());
  return tally;
}

// Judges an edge list that starts with "0,1". Many graphs start with that edge, and edge lists
// often come from another program than the other files, so only the list and its count can tell.
absl::StatusOr<FirstLine> JudgeEdges(const std::string& path, std::optional<int64_t> count) {
  constexpr int64_t kFewestBothWays = 4;
  int64_t other_rows = 0;
  int64_t self_loops = 0;
  uint64_t imbalance = 0;
  bool is_listed_again = false;
  const auto take = [&](Fields fields) {
    const int64_t from = ParseWholeNumber(fields.front()).value_or(-1);
    const int64_t to = ParseWholeNumber(fields.back()).value_or(-1);
    ++other_rows;
    if (from == to) ++self_loops;
    imbalance += absl::HashOf(from, to) - absl::HashOf(to, from);
    is_listed_again |= std::min(from, to) == 0 && std::max(from, to) == 1;
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ReadCsv(path, {.has_numbered_header = true}, take).status());
  if (count > other_rows) return FirstLine::kData;
  if (is_listed_again) return FirstLine::kTellsNothing;
  const bool others_go_both_ways = other_rows - self_loops >= kFewestBothWays && imbalance == 0;
  return count == other_rows || others_go_both_ways ? FirstLine::kHeader : FirstLine::kEither;
}

// Decides for one kind of file after another. It reads past a file's first line only if that line
// is in doubt, and leaves any other fault for ReadOgb to report.
class HeaderSearch {
 public:
  explicit HeaderSearch(const OgbFiles& files) : files_(files) {}

  absl::StatusOr<std::set<std::string>> Run() {
    for (const std::string& path : {files_.features, files_.labels, files_.edges, files_.training,
                                    files_.validation, files_.test}) {
      if (!path.empty()) RETURN_IF_ERROR(Peek(path));
    }
    RETURN_IF_ERROR(SettleNodes());
    ASSIGN_OR_RETURN(const std::optional<int64_t> edge_count, CountIn(files_.edge_count));
    if (FirstLine& edges = first_lines_[files_.edges]; edges == FirstLine::kEither) {
      ASSIGN_OR_RETURN(edges, JudgeEdges(files_.edges, edge_count));
    }
    RETURN_IF_ERROR(SettleSplits());
    std::vector<std::string> open;
    for (const auto& [path, first] : first_lines_) {
      if (first == FirstLine::kHeader) headers_.insert(path);
      if (first == FirstLine::kEither) open.push_back(path);
    }
    if (open.empty()) return headers_;
    const std::string others = absl::StrJoin(open.begin() + 1, open.end(), ", ");
    return BadData(
        open[0],
        absl::StrCat(
            "its first line may be data, or a header that numbers the columns, as pandas' does",
            others.empty() ? "" : "; so may that of ", others,
            ". Put a line with a name for each column, such as '",
            open[0] == files_.edges      ? "from,to"
            : open[0] == files_.features ? "a,b"
                                         : "node",
            "', above it if it is data, or in its place if it is a header"));
  }

 private:
  absl::Status Peek(const std::string& path) {
    FirstLine first = FirstLine::kTellsNothing;
    int64_t columns = 0;
    const auto take = [&](Fields fields) {
      first = NumbersItsColumns(fields) ? FirstLine::kEither : FirstLine::kData;
      columns = std::ssize(fields);
      return absl::OkStatus();
    };
    ASSIGN_OR_RETURN(const CsvHeader header, ReadCsv(path, {.most_rows = 1}, take));
    // A title, which a spreadsheet pads with empty fields, is no header and may stand above one.
    const bool has_names =
        std::ssize(header.names) == columns && std::ranges::count(header.names, "") == 0;
    first_lines_[path] = has_names ? FirstLine::kTellsNothing : first;
    if (path == files_.features) features_ = columns;
    return absl::OkStatus();
  }

  // Returns nothing if the file is missing or holds no count.
  absl::StatusOr<std::optional<int64_t>> CountIn(const std::string& path) {
    std::vector<std::optional<int64_t>> rows;
    const auto take = [&](Fields fields) {
      rows.push_back(ParseWholeNumber(fields[0]));
      return absl::OkStatus();
    };
    if (!path.empty()) RETURN_IF_ERROR(ReadCsv(path, {.most_rows = 2}, take).status());
    if (rows.size() == 2 && rows[0] == 0) headers_.insert(path);
    return rows.empty() ? std::nullopt : rows.back();
  }

  absl::Status SettleNodes() {
    FirstLine& features = first_lines_[files_.features];
    FirstLine& labels = first_lines_[files_.labels];
    ASSIGN_OR_RETURN(const std::optional<int64_t> count, CountIn(files_.node_count));
    // Labels with a row too many must not be shifted by one on that evidence alone.
    if (features == FirstLine::kData && labels == FirstLine::kEither) labels = FirstLine::kData;
    if (features != FirstLine::kEither && labels != FirstLine::kEither) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Tally of_features, TallyOf(files_.features));
    ASSIGN_OR_RETURN(const Tally of_labels, TallyOf(files_.labels));
    if (features == FirstLine::kEither) {
      ASSIGN_OR_RETURN(features, JudgeFeatures(of_features.rows, of_labels.rows, count));
    }
    if (labels != FirstLine::kEither || features == FirstLine::kEither) return absl::OkStatus();
    const int64_t nodes = of_features.rows - (features == FirstLine::kHeader ? 1 : 0);
    const bool is_header = features != FirstLine::kData && of_labels.rows == nodes + 1;
    labels = is_header ? FirstLine::kHeader : FirstLine::kData;
    return absl::OkStatus();
  }

  absl::StatusOr<FirstLine> JudgeFeatures(int64_t rows, int64_t label_rows,
                                          std::optional<int64_t> count) const {
    if (count) return rows - 1 == *count ? FirstLine::kHeader : FirstLine::kData;
    const bool has_rows_of_labels = rows == label_rows;
    if (has_rows_of_labels && first_lines_.at(files_.labels) != FirstLine::kEither)
      return FirstLine::kData;
    // A node's features are often 0, or 0 and 1, but hardly ever count any further.
    const bool looks_like_data = features_ <= 2;
    for (const std::string& path :
         {files_.edges, files_.training, files_.validation, files_.test}) {
      ASSIGN_OR_RETURN(const Tally ids, TallyOf(path, /*needs_highest=*/true));
      // If the first row were a header, the node with this id would have no features.
      if (ids.highest >= rows - 1) return looks_like_data ? FirstLine::kData : FirstLine::kEither;
    }
    if (!looks_like_data || rows == label_rows + 1) return FirstLine::kHeader;
    return has_rows_of_labels ? FirstLine::kEither : FirstLine::kData;
  }

  // No file gives a split's size, and many splits do start with node 0. The labels are also one
  // column of whole numbers, so they tend to be saved in the same way as the splits.
  absl::Status SettleSplits() {
    std::vector<std::string> paths = {files_.training, files_.validation, files_.test};
    std::erase(paths, "");
    const auto any_starts_with = [&](FirstLine first) {
      return std::ranges::any_of(
          paths, [&](const std::string& path) { return first_lines_[path] == first; });
    };
    if (!any_starts_with(FirstLine::kEither)) return absl::OkStatus();
    absl::flat_hash_map<int64_t, const std::string*> first_lister;
    std::set<std::string> without_one_next;
    bool surely_lists_zero = false;
    bool share_zero = false;
    bool share_another = false;
    for (const std::string& path : paths) {
      FirstLine& first = first_lines_[path];
      int64_t rows = 0;
      const auto take = [&](Fields fields) {
        const int64_t node = ParseWholeNumber(fields[0]).value_or(-1);
        if (++rows == 2 && node > 1) without_one_next.insert(path);
        if (node == 0 && (rows > 1 || first != FirstLine::kEither)) {
          surely_lists_zero = true;
          if (first == FirstLine::kEither) first = FirstLine::kTellsNothing;
        }
        if (first_lister.try_emplace(node, &path).first->second != &path)
          (node == 0 ? share_zero : share_another) = true;
        return absl::OkStatus();
      };
      RETURN_IF_ERROR(ReadCsv(path, {}, take).status());
    }
    const FirstLine labels = first_lines_[files_.labels];
    ASSIGN_OR_RETURN(const Tally of_labels, TallyOf(files_.labels));
    const int64_t nodes = of_labels.rows - (labels == FirstLine::kHeader ? 1 : 0);
    const bool cover_all_nodes = std::ssize(first_lister) == nodes;
    const bool one_lacks_a_header = labels == FirstLine::kData || any_starts_with(FirstLine::kData);
    // Splits that share just one node seldom do so on purpose.
    const bool share_only_zero = share_zero && !share_another;
    for (const std::string& path : paths) {
      FirstLine& first = first_lines_[path];
      if (first != FirstLine::kEither) continue;
      if (share_only_zero) {
        if (surely_lists_zero) first = FirstLine::kHeader;
      } else if (one_lacks_a_header && (cover_all_nodes || !without_one_next.contains(path))) {
        first = FirstLine::kData;
      }
    }
    return absl::OkStatus();
  }

  const OgbFiles& files_;
  std::map<std::string, FirstLine> first_lines_;  // Of all files but the counts, by path.
  std::set<std::string> headers_;
  int64_t features_ = 0;  // In the first row.
};

}  // namespace

absl::StatusOr<std::set<std::string>> FindNumberedHeaders(const OgbFiles& files) {
  return HeaderSearch(files).Run();
}

}  // namespace gradsync
