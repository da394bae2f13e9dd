#include "worker/graph/ogb.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <limits>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/status_macros.h"
#include "worker/data/files.h"
#include "worker/graph/csv.h"

namespace gradsync {
namespace {

using Fields = std::span<const std::string_view>;

constexpr int64_t kMostClasses = 100'000;

// Empty if there is none.
absl::StatusOr<std::string> FindTable(const Folder& folder, std::string_view stem, bool needed) {
  const std::optional<std::string> plain = folder.FindFile(absl::StrCat(stem, ".csv"));
  const std::optional<std::string> gzipped = folder.FindFile(absl::StrCat(stem, ".csv.gz"));
  // Who unpacks a file, and keeps the packed one, goes on to edit the other.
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
  return absl::InvalidArgumentError(
      absl::StrCat("'", absl::CHexEscape(field.substr(0, kMostShown)), "' ", why));
}

absl::Status CheckColumns(Fields fields, size_t columns, std::string_view of_what) {
  if (fields.size() == columns) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat("has %d field%s, but %s", fields.size(),
                                                    fields.size() == 1 ? "" : "s", of_what));
}

absl::StatusOr<int32_t> ParseNode(std::string_view field, const Graph& graph) {
  const std::optional<int64_t> node = ParseWholeNumber(field);
  if (!node) return Refuse(field, "is not a node's id");
  if (*node >= 0 && *node < std::ssize(graph.labels)) return static_cast<int32_t>(*node);
  return absl::InvalidArgumentError(absl::StrFormat("node %d is out of range: ids go from 0 to %d",
                                                    *node, std::ssize(graph.labels) - 1));
}

// Nothing if there is no such file.
absl::StatusOr<std::optional<int64_t>> ReadCount(const std::string& path) {
  std::optional<int64_t> count;
  if (path.empty()) return count;
  const auto take = [&](Fields fields) {
    if (count) return absl::InvalidArgumentError("counts a second graph; there must be just one");
    RETURN_IF_ERROR(CheckColumns(fields, 1, "a count is one number"));
    count = ParseWholeNumber(fields[0]);
    return count >= 0 ? absl::OkStatus() : Refuse(fields[0], "is not a count");
  };
  RETURN_IF_ERROR(ReadCsv(path, take));
  return count;
}

// "0,1" is too likely a pair of features to count.
bool NumbersItsColumns(Fields fields) {
  for (int column = 0; const std::string_view field : fields) {
    if (field != absl::StrCat(column++)) return false;
  }
  return fields.size() > 2;
}

// Gives the number of nodes.
absl::StatusOr<int64_t> ReadFeatures(const OgbFiles& files, Graph& graph) {
  int64_t nodes = 0;
  const auto take = [&](Fields fields) {
    if (++nodes > kMostNodes) return absl::InvalidArgumentError("is a node too many");
    if (nodes == 1 && files.node_count.empty() && NumbersItsColumns(fields)) {
      return absl::InvalidArgumentError(
          "may be a node, or a header that numbers the columns, as pandas' does; remove such "
          "headers "
          "from all files, or give the number of nodes in num-node-list.csv");
    }
    graph.features = static_cast<int>(fields.size());
    for (const std::string_view field : fields) {
      const double value = ParseNumber(field).value_or(NAN);
      if (std::isnan(value) || std::abs(value) > std::numeric_limits<float>::max())
        return Refuse(field, "is not a finite number");
      graph.inputs.push_back(static_cast<float>(value));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ReadCsv(files.features, take));
  if (nodes == 0) return BadData(files.features, "has no rows");
  ASSIGN_OR_RETURN(const std::optional<int64_t> count, ReadCount(files.node_count));
  if (count.value_or(nodes) == nodes) return nodes;
  return BadData(
      files.features,
      absl::StrFormat("has %d rows, but %s says %d%s", nodes, files.node_count, *count,
                      nodes == *count + 1 ? "; a header of numbers counts as a row" : ""));
}

absl::Status ReadLabels(const OgbFiles& files, int64_t nodes, Graph& graph) {
  const auto take = [&](Fields fields) {
    RETURN_IF_ERROR(CheckColumns(fields, 1, "a node has one class"));
    const bool is_missing = fields[0].empty() || absl::EqualsIgnoreCase(fields[0], "nan");
    const std::optional<int64_t> label = is_missing ? -1 : ParseWholeNumber(fields[0]);
    if (!label || *label >= kMostClasses)
      return Refuse(fields[0], absl::StrCat("is not a class from 0 to ", kMostClasses - 1));
    graph.labels.push_back(static_cast<int32_t>(std::max<int64_t>(-1, *label)));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ReadCsv(files.labels, take));
  if (std::ssize(graph.labels) != nodes) {
    return BadData(files.labels,
                   absl::StrFormat("has %d rows, but %s has %d; a node without a label needs -1 or "
                                   "nan, as blank lines do not count",
                                   graph.labels.size(), files.features, nodes));
  }
  graph.classes = 1 + std::ranges::max(graph.labels);
  const auto is_another = [&](int32_t label) { return label >= 0 && label + 1 < graph.classes; };
  if (std::ranges::any_of(graph.labels, is_another)) return absl::OkStatus();
  return BadData(files.labels, "has fewer than two classes");
}

absl::Status ReadEdges(const OgbFiles& files, Graph& graph) {
  std::vector<Edge> edges;
  const auto take = [&](Fields fields) -> absl::Status {
    RETURN_IF_ERROR(CheckColumns(fields, 2, "an edge is two ids"));
    ASSIGN_OR_RETURN(const int32_t from, ParseNode(fields[0], graph));
    ASSIGN_OR_RETURN(const int32_t to, ParseNode(fields[1], graph));
    edges.emplace_back(from, to);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ReadCsv(files.edges, take));
  // More rows are harmless: the count may be from before each edge was listed both ways.
  ASSIGN_OR_RETURN(const std::optional<int64_t> count, ReadCount(files.edge_count));
  if (count > std::ssize(edges)) {
    return BadData(files.edges, absl::StrFormat("has %d rows, but %s says %d", edges.size(),
                                                files.edge_count, *count));
  }
  Simplify(edges);
  if (std::ssize(edges) > kMostEdges)
    return BadData(files.edges, absl::StrCat("is over the limit of ", kMostEdges, " edges"));
  graph.neighbours = AdjacencyOf(edges, static_cast<int32_t>(graph.labels.size()));
  return absl::OkStatus();
}

absl::Status ReadSplit(const OgbFiles& files, Graph& graph) {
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
    RETURN_IF_ERROR(ReadCsv(path, take));
    if (rows == std::ssize(graph.labels) && rows > 2 && highest <= 1)
      return BadData(path, "is a mask of 0 and 1; a split lists the ids of its nodes");
  }
  if (std::ranges::any_of(graph.roles, [](int32_t roles) { return (roles & kTraining) != 0; }))
    return absl::OkStatus();
  return BadData(files.training, "names no node that has a label");
}

}  // namespace

std::string OgbRootOf(const std::string& data) {
  std::error_code ignored;
  // By its words alone, since the split may be a link.
  const std::filesystem::path above =
      std::filesystem::path(data + "/..").lexically_normal().parent_path();
  const bool names_split =
      above.filename() == "split" && !std::filesystem::exists(data + "/raw", ignored);
  return names_split ? above.parent_path().string() : data;
}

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
  Graph graph;
  ASSIGN_OR_RETURN(const int64_t nodes, ReadFeatures(files, graph));
  RETURN_IF_ERROR(ReadLabels(files, nodes, graph));
  RETURN_IF_ERROR(ReadSplit(files, graph));
  RETURN_IF_ERROR(ReadEdges(files, graph));
  return graph;
}

}  // namespace gradsync
