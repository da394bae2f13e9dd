#include "worker/graph/numbered_headers.h"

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
#include "core/status_macros.h"
#include "worker/data/files.h"
#include "worker/graph/csv.h"

namespace gradsync {
namespace {

enum class FirstLine {
  kTellsNothing,  // It has names, it makes no difference, or there is none.
  kData,
  kHeader,
  kEither,
};

// Of the whole numbers in a file, with a numbered header counted as a row.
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

// What the rows after a first line of "0,1" say about that line.
struct OtherEdges {
  bool go_both_ways = false;  // There are several, and each is listed both ways.
  bool repeat_it = false;
  // A graph that is numbered along a path, by age or by first mention starts with the edge 0,1, and
  // joins its other first nodes too. Any other large graph seldom has just that edge.
  bool make_it_unlikely = false;
};

absl::StatusOr<OtherEdges> SurveyOtherEdges(const std::string& path) {
  constexpr int64_t kFewestBothWays = 4;
  constexpr int64_t kFewestOfLargeGraph = 100;
  constexpr int64_t kFirstNodes = 10;
  constexpr int64_t kFewestAmongFirstNodes = 3;
  OtherEdges others;
  int64_t rows = 0;
  int64_t among_first_nodes = 0;
  uint64_t imbalance = 0;
  const auto take = [&](Fields fields) {
    const int64_t from = ParseWholeNumber(fields.front()).value_or(-1);
    const int64_t to = ParseWholeNumber(fields.back()).value_or(-1);
    if (from == to) return absl::OkStatus();
    ++rows;
    imbalance += absl::HashOf(from, to) - absl::HashOf(to, from);
    if (std::max(from, to) < kFirstNodes) ++among_first_nodes;
    others.repeat_it |= std::min(from, to) == 0 && std::max(from, to) == 1;
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ReadCsv(path, {.has_numbered_header = true}, take).status());
  others.go_both_ways = rows >= kFewestBothWays && imbalance == 0;
  others.make_it_unlikely =
      rows >= kFewestOfLargeGraph && among_first_nodes < kFewestAmongFirstNodes;
  return others;
}

// Settles one kind of file after another. It reads past a file's first line only if that is in
// doubt, and leaves it to the reader to name whatever else is wrong.
class HeaderSearch {
 public:
  explicit HeaderSearch(const OgbFiles& files) : files_(files) {}

  absl::StatusOr<std::set<std::string>> Run() {
    for (const std::string& path : {files_.features, files_.labels, files_.edges, files_.training,
                                    files_.validation, files_.test}) {
      if (!path.empty()) RETURN_IF_ERROR(Peek(path));
    }
    RETURN_IF_ERROR(SettleNodes());
    RETURN_IF_ERROR(SettleEdges());
    RETURN_IF_ERROR(SettleSplits());
    std::vector<std::string> open;
    bool has_headerless = false;
    for (const auto& [path, first] : first_lines_) {
      if (first == FirstLine::kHeader) headers_.insert(path);
      if (first == FirstLine::kEither) open.push_back(path);
      has_headerless |= first == FirstLine::kData;
    }
    const bool has_numbered = !headers_.empty() || has_sign_of_header_;
    if (open.empty() || (has_headerless && !has_numbered)) return headers_;
    // Either only some files have pandas' header, or all the others have one with names.
    if (has_headerless || !has_numbered) {
      const std::string others = absl::StrJoin(open.begin() + 1, open.end(), ", ");
      return BadData(
          open[0],
          absl::StrCat("its first line may be data, or a header that numbers the columns, as "
                       "pandas' does",
                       others.empty() ? "" : "; so may that of ", others,
                       ". Put a header with names, such as 'node' or 'from,to', in its place if "
                       "it is a header, or else above it"));
    }
    // One program has written all the files.
    headers_.insert(open.begin(), open.end());
    return headers_;
  }

 private:
  absl::Status Peek(const std::string& path) {
    FirstLine first = FirstLine::kTellsNothing;
    const auto take = [&](Fields fields) {
      first = NumbersItsColumns(fields) ? FirstLine::kEither : FirstLine::kData;
      if (path == files_.features) features_ = std::ssize(fields);
      return absl::OkStatus();
    };
    ASSIGN_OR_RETURN(const CsvHeader header, ReadCsv(path, {.most_rows = 1}, take));
    first_lines_[path] = header.names.empty() ? first : FirstLine::kTellsNothing;
    return absl::OkStatus();
  }

  // Nothing if the file is missing or holds no count.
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
    has_sign_of_header_ |= features == FirstLine::kEither;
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
    if (features_ > 2) return FirstLine::kHeader;
    for (const std::string& path :
         {files_.edges, files_.training, files_.validation, files_.test}) {
      ASSIGN_OR_RETURN(const Tally ids, TallyOf(path, /*needs_highest=*/true));
      // The last node would be missing if the first row were none.
      if (ids.highest >= rows - 1) return FirstLine::kData;
    }
    if (has_rows_of_labels) return FirstLine::kEither;
    return rows == label_rows + 1 ? FirstLine::kHeader : FirstLine::kData;
  }

  absl::Status SettleEdges() {
    FirstLine& edges = first_lines_[files_.edges];
    ASSIGN_OR_RETURN(const std::optional<int64_t> count, CountIn(files_.edge_count));
    if (edges != FirstLine::kEither) return absl::OkStatus();
    if (!count) {
      ASSIGN_OR_RETURN(const OtherEdges others, SurveyOtherEdges(files_.edges));
      if (others.go_both_ways) {
        edges = FirstLine::kHeader;
      } else if (others.repeat_it) {
        edges = FirstLine::kTellsNothing;
      } else {
        has_sign_of_header_ |= others.make_it_unlikely;
      }
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const Tally tally, TallyOf(files_.edges));
    // The count may be from before each edge was listed both ways.
    const auto fits = [counted = *count](int64_t rows) {
      return rows == counted || (rows % 2 == 0 && rows / 2 == counted);
    };
    if (fits(tally.rows)) {
      edges = FirstLine::kData;
    } else if (fits(tally.rows - 1)) {
      edges = FirstLine::kHeader;
    }
    return absl::OkStatus();
  }

  absl::Status SettleSplits() {
    std::vector<std::string> paths = {files_.training, files_.validation, files_.test};
    std::erase(paths, "");
    const auto any_starts_with = [&](FirstLine first) {
      return std::ranges::any_of(
          paths, [&](const std::string& path) { return first_lines_[path] == first; });
    };
    if (!any_starts_with(FirstLine::kEither)) return absl::OkStatus();
    absl::flat_hash_map<int64_t, const std::string*> first_lister;
    bool share_zero = false;
    bool share_another = false;
    for (const std::string& path : paths) {
      int64_t zeros = 0;
      const auto take = [&](Fields fields) {
        const int64_t node = ParseWholeNumber(fields[0]).value_or(-1);
        if (node == 0) ++zeros;
        if (first_lister.try_emplace(node, &path).first->second != &path)
          (node == 0 ? share_zero : share_another) = true;
        return absl::OkStatus();
      };
      RETURN_IF_ERROR(ReadCsv(path, {}, take).status());
      if (zeros > 1 && first_lines_[path] == FirstLine::kEither)
        first_lines_[path] = FirstLine::kTellsNothing;
    }
    // Splits that share just one node seldom do so on purpose.
    if (share_zero && !share_another) {
      has_sign_of_header_ |= any_starts_with(FirstLine::kEither);
    } else if (any_starts_with(FirstLine::kData)) {
      for (const std::string& path : paths) first_lines_[path] = FirstLine::kData;
    }
    return absl::OkStatus();
  }

  const OgbFiles& files_;
  std::map<std::string, FirstLine> first_lines_;  // Of all files but the counts, by path.
  std::set<std::string> headers_;
  int64_t features_ = 0;             // In the first row.
  bool has_sign_of_header_ = false;  // In some file that is still kEither.
};

}  // namespace

absl::StatusOr<std::set<std::string>> FindNumberedHeaders(const OgbFiles& files) {
  return HeaderSearch(files).Run();
}

}  // namespace gradsync
