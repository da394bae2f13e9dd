#include "data/graph/ogb.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "data/files.h"
#include "data/graph/csv.h"
#include "job/workloads/graph_model.h"

namespace gradsync {
namespace {

constexpr int64_t kMostClasses = 100'000;

// A split's header has one of these words. Nothing else would show that a mistyped id had been
// taken for a header.
constexpr auto kSplitWords = std::to_array<std::string_view>(
    {"id",    "ids",    "idx",        "index",  "indices", "nid",    "node",
     "nodes", "nodeid", "nodeidx",    "vertex", "split",   "train",  "training",
     "val",   "valid",  "validation", "test",   "col",     "column", "value"});

// A graph's files, and which of them have a header of numbers.
struct OgbTables : OgbFiles {
  std::set<std::string> with_numbered_header;

  absl::StatusOr<CsvHeader> Read(const std::string& path, RowVisitor visit) const {
    return ReadCsv(path,
                   {.rows_are_nodes = path == features || path == labels,
                    .has_numbered_header = with_numbered_header.contains(path)},
                   visit);
  }
};

// Returns the table's path, which is empty if an optional table is missing.
absl::StatusOr<std::string> FindTable(const Folder& folder, std::string_view stem, bool needed) {
  const std::optional<std::string> plain = folder.FindFile(absl::StrCat(stem, ".csv"));
  const std::optional<std::string> gzipped = folder.FindFile(absl::StrCat(stem, ".csv.gz"));
  // If both exist, the unpacked file wins, since that is the one that a user would have edited.
  if (plain || gzipped || !needed) return plain.value_or(gzipped.value_or(""));
  return BadData(folder.path, absl::StrFormat("has no %s.csv or %s.csv.gz", stem, stem));
}

absl::StatusOr<Folder> OpenSubfolder(const Folder& root, std::string_view name) {
  if (const std::optional<std::string> path = root.FindSubfolder(name)) return ListFolder(*path);
  return BadData(root.path,
                 absl::StrCat("has no folder ", name,
                              "; a graph has raw/edge.csv, raw/node-feat.csv, raw/node-label.csv "
                              "and split/NAME/train.csv, gzipped or not"));
}

absl::StatusOr<Folder> OnlySplit(const Folder& root) {
  ASSIGN_OR_RETURN(Folder splits, OpenSubfolder(root, "split"));
  if (splits.subfolders.empty()) return splits;
  const std::string first = splits.PathOf(splits.subfolders[0]);
  if (splits.subfolders.size() == 1) return ListFolder(first);
  return BadData(splits.path,
                 absl::StrCat("has several splits (", absl::StrJoin(splits.subfolders, ", "),
                              "); name one, as in --data ", first));
}

absl::Status Refuse(std::string_view field, std::string_view why) {
  constexpr size_t kMostShown = 40;
  return InvalidArgument("'", absl::CHexEscape(field.substr(0, kMostShown)), "' ", why);
}

absl::Status CheckColumns(Fields fields, size_t columns, std::string_view of_what) {
  if (fields.size() == columns) return absl::OkStatus();
  return InvalidArgument(absl::StrFormat("has %d field%s, but %s", fields.size(),
                                         fields.size() == 1 ? "" : "s", of_what));
}

absl::StatusOr<int32_t> ParseNode(std::string_view field, const Graph& graph) {
  const std::optional<int64_t> node = ParseWholeNumber(field);
  if (!node) return Refuse(field, "is not a node's id");
  if (*node >= 0 && *node < std::ssize(graph.labels)) return static_cast<int32_t>(*node);
  return InvalidArgument(absl::StrFormat("node %d is out of range: ids go from 0 to %d", *node,
                                         std::ssize(graph.labels) - 1));
}

// Refuses a header that may really be a mistyped first row.
absl::Status RefuseHeader(const std::string& path, const CsvHeader& header, std::string_view why) {
  return BadData(path,
                 absl::StrCat("line ", header.line, ": ", Refuse(header.names[0], why).message()));
}

// Returns nothing if there is no such file.
absl::StatusOr<std::optional<int64_t>> ReadCount(const OgbTables& files, const std::string& path) {
  std::optional<int64_t> count;
  if (path.empty()) return count;
  const auto take = [&](Fields fields) {
    if (count) return InvalidArgument("counts a second graph; there must be just one");
    RETURN_IF_ERROR(CheckColumns(fields, 1, "a count is one number"));
    count = ParseWholeNumber(fields[0]);
    return count >= 0 ? absl::OkStatus() : Refuse(fields[0], "is not a count");
  };
  ASSIGN_OR_RETURN(const CsvHeader header, files.Read(path, take));
  if (!count && !header.names.empty()) return RefuseHeader(path, header, "is not a count");
  return count;
}

// Detects a column of features that really holds node ids. It takes doubles, since floats would
// make large ids equal.
class IdDetector {
 public:
  void Add(double value) {
    // This many distinct whole numbers are proof enough.
    constexpr size_t kMostKept = 1 << 20;
    if (!may_be_ids_ || seen_.size() == kMostKept) return;
    may_be_ids_ = value == std::trunc(value) && seen_.insert(value).second;
    if (!may_be_ids_) seen_ = {};
  }

  // Whether the values are whole numbers of which no two are equal, and either leave no gap or, if
  // `may_have_gaps`, are too many for chance.
  bool LooksLikeIds(int64_t nodes, bool may_have_gaps) const {
    constexpr int64_t kFewestWithoutGaps = 4;
    constexpr int64_t kFewestWithGaps = 100;
    if (!may_be_ids_) return false;
    if (may_have_gaps && nodes >= kFewestWithGaps) return true;
    const auto [lowest, highest] = std::ranges::minmax(seen_);
    return nodes >= kFewestWithoutGaps && highest - lowest < static_cast<double>(nodes);
  }

 private:
  bool may_be_ids_ = true;
  absl::flat_hash_set<double> seen_;
};

absl::Status CheckNoIds(const OgbTables& files, const CsvHeader& header, int64_t nodes,
                        const std::vector<IdDetector>& columns) {
  const bool has_names = header.names.size() == columns.size();
  for (size_t column = 0; column < columns.size(); ++column) {
    const bool may_have_gaps =
        has_names ? absl::EndsWithIgnoreCase(header.names[column], "id") : column == 0;
    if (!columns[column].LooksLikeIds(nodes, may_have_gaps)) continue;
    return BadData(
        files.features,
        absl::StrFormat("column %d looks like the nodes' ids, as each row has a different "
                        "whole number there; remove it, or scale it if it is a feature",
                        column + 1));
  }
  return absl::OkStatus();
}

// Gives the number of nodes.
absl::StatusOr<int64_t> ReadFeatures(const OgbTables& files, Graph& graph) {
  int64_t nodes = 0;
  std::vector<IdDetector> columns;
  const auto take = [&](Fields fields) {
    if (++nodes > kMostNodes) return InvalidArgument("is over the limit of ", kMostNodes, " nodes");
    graph.features = static_cast<int>(fields.size());
    columns.resize(fields.size());
    for (size_t column = 0; const std::string_view field : fields) {
      const double value = ParseNumber(field).value_or(NAN);
      if (std::isnan(value) || std::abs(value) > std::numeric_limits<float>::max())
        return Refuse(field, "is not a finite number");
      graph.inputs.push_back(static_cast<float>(value));
      columns[column++].Add(value);
    }
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(const CsvHeader header, files.Read(files.features, take));
  if (nodes == 0) return BadData(files.features, "has no rows");
  RETURN_IF_ERROR(CheckNoIds(files, header, nodes, columns));
  ASSIGN_OR_RETURN(const std::optional<int64_t> count, ReadCount(files, files.node_count));
  if (count.value_or(nodes) == nodes) return nodes;
  return BadData(files.features,
                 absl::StrFormat("has %d rows, but %s says %d", nodes, files.node_count, *count));
}

absl::Status ReadLabels(const OgbTables& files, int64_t nodes, Graph& graph) {
  const auto take = [&](Fields fields) {
    RETURN_IF_ERROR(CheckColumns(fields, 1, "a node has one class"));
    const bool is_missing = fields[0].empty() || absl::EqualsIgnoreCase(fields[0], "nan");
    const std::optional<int64_t> label = is_missing ? -1 : ParseWholeNumber(fields[0]);
    if (!label || *label >= kMostClasses)
      return Refuse(fields[0], absl::StrCat("is not a class from 0 to ", kMostClasses - 1));
    graph.labels.push_back(static_cast<int32_t>(std::max<int64_t>(-1, *label)));
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(const CsvHeader header, files.Read(files.labels, take));
  const int64_t rows = std::ssize(graph.labels);
  if (rows + 1 == nodes && !header.names.empty()) {
    return RefuseHeader(files.labels, header,
                        absl::StrCat("is not a class, and as a header it leaves ", rows,
                                     " rows for ", nodes, " nodes"));
  }
  if (rows != nodes) {
    return BadData(files.labels,
                   absl::StrFormat("has %d rows, but %s has %d; %s", rows, files.features, nodes,
                                   rows > nodes ? "a header of numbers may count as a row"
                                                : "a node without a label needs -1 or nan, as "
                                                  "blank lines do not count"));
  }
  graph.classes = 1 + std::ranges::max(graph.labels);
  const auto is_another = [&](int32_t label) { return label >= 0 && label + 1 < graph.classes; };
  if (std::ranges::any_of(graph.labels, is_another)) return absl::OkStatus();
  return BadData(files.labels, "has fewer than two classes");
}

absl::Status ReadEdges(const OgbTables& files, Graph& graph) {
  std::vector<Edge> edges;
  const auto take = [&](Fields fields) -> absl::Status {
    // NetworkX ends each line with the edge's attributes.
    if (fields.back() == "{}") fields = fields.first(fields.size() - 1);
    RETURN_IF_ERROR(CheckColumns(fields, 2, "an edge is two ids"));
    ASSIGN_OR_RETURN(const int32_t from, ParseNode(fields[0], graph));
    ASSIGN_OR_RETURN(const int32_t to, ParseNode(fields[1], graph));
    edges.emplace_back(from, to);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(files.Read(files.edges, take).status());
  // More rows are harmless: the count may be from before each edge was listed both ways.
  ASSIGN_OR_RETURN(const std::optional<int64_t> count, ReadCount(files, files.edge_count));
  if (count > std::ssize(edges)) {
    return BadData(files.edges, absl::StrFormat("has %d rows, but %s says %d", edges.size(),
                                                files.edge_count, *count));
  }
  Simplify(edges);
  if (edges.empty()) return BadData(files.edges, "has no edge between two nodes");
  if (std::ssize(edges) > kMostEdges)
    return BadData(files.edges, absl::StrCat("is over the limit of ", kMostEdges, " edges"));
  graph.neighbours = AdjacencyOf(edges, static_cast<int32_t>(graph.labels.size()));
  return absl::OkStatus();
}

bool NamesASplit(std::string_view name) {
  std::string letters = absl::AsciiStrToLower(name);
  std::ranges::replace_if(letters, [](unsigned char c) { return !absl::ascii_isalpha(c); }, ' ');
  const std::vector<std::string_view> words = absl::StrSplit(letters, ' ');
  // pandas names an unnamed column "0". It only gets here beside an index, where it is surely a
  // header.
  return name == "0" || std::ranges::find_first_of(words, kSplitWords) != words.end();
}

absl::Status ReadSplit(const OgbTables& files, Graph& graph) {
  graph.roles.resize(graph.labels.size());
  for (const auto& [path, role] : {std::pair(files.training, kTraining),
                                   {files.validation, kValidation},
                                   {files.test, kTest}}) {
    if (path.empty()) continue;
    int64_t rows = 0;
    int32_t highest = 0;
    const auto take = [&](Fields fields) -> absl::Status {
      RETURN_IF_ERROR(CheckColumns(fields, 1, "a split has one id in a row"));
      ASSIGN_OR_RETURN(const int32_t node, ParseNode(fields[0], graph));
      ++rows;
      highest = std::max(highest, node);
      if (graph.labels[node] >= 0) graph.roles[node] |= role;
      return absl::OkStatus();
    };
    ASSIGN_OR_RETURN(const CsvHeader header, files.Read(path, take));
    if (!header.names.empty() && !NamesASplit(header.names[0]))
      return RefuseHeader(path, header, "is neither a node's id nor a header such as node_id");
    if (rows == 0 && role != kTraining)
      return BadData(path, "lists no node; remove the file if there is no such set");
    // A mask's first 0 may have been taken for a header.
    if (files.with_numbered_header.contains(path)) ++rows;
    if (rows >= std::ssize(graph.labels) && rows > 2 && highest <= 1)
      return BadData(path, "is a mask of 0 and 1; a split lists the ids of its nodes");
  }
  if (std::ranges::any_of(graph.roles, [](int32_t roles) { return (roles & kTraining) != 0; }))
    return absl::OkStatus();
  return BadData(files.training, "names no node that has a label");
}

}  // namespace

absl::StatusOr<OgbFiles> FindOgbFiles(const std::string& data) {
  ASSIGN_OR_RETURN(const Folder root, ListFolder(OgbRootOf(data)));
  ASSIGN_OR_RETURN(const Folder raw, OpenSubfolder(root, "raw"));
  ASSIGN_OR_RETURN(const Folder split, root.path == data ? OnlySplit(root) : ListFolder(data));
  OgbFiles files;
  ASSIGN_OR_RETURN(files.edges, FindTable(raw, "edge", /*needed=*/true));
  ASSIGN_OR_RETURN(files.features, FindTable(raw, "node-feat", /*needed=*/true));
  ASSIGN_OR_RETURN(files.labels, FindTable(raw, "node-label", /*needed=*/true));
  ASSIGN_OR_RETURN(files.node_count, FindTable(raw, "num-node-list", /*needed=*/false));
  ASSIGN_OR_RETURN(files.edge_count, FindTable(raw, "num-edge-list", /*needed=*/false));
  ASSIGN_OR_RETURN(files.training, FindTable(split, "train", /*needed=*/true));
  ASSIGN_OR_RETURN(files.validation, FindTable(split, "valid", /*needed=*/false));
  ASSIGN_OR_RETURN(files.test, FindTable(split, "test", /*needed=*/false));
  return files;
}

absl::StatusOr<Graph> ReadOgb(const OgbFiles& files) {
  OgbTables tables = {files};
  ASSIGN_OR_RETURN(tables.with_numbered_header, FindNumberedHeaders(files));
  Graph graph;
  ASSIGN_OR_RETURN(const int64_t nodes, ReadFeatures(tables, graph));
  RETURN_IF_ERROR(ReadLabels(tables, nodes, graph));
  RETURN_IF_ERROR(ReadSplit(tables, graph));
  RETURN_IF_ERROR(ReadEdges(tables, graph));
  return graph;
}

}  // namespace gradsync
