#include "data/graph/part_files.h"

#include <google/protobuf/json/json.h>

#include <fstream>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/text_file.h"
#include "data/checksummed_file.h"
#include "data/safetensors.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;

constexpr int kFormat = 1;
constexpr char kDescription[] = "partition.json";

fs::path PathOfPart(const fs::path& folder, int part) {
  return folder / absl::StrCat("part-", part, ".safetensors");
}

// Returns views of `graph`'s arrays, after resizing them to the sizes of that part.
std::vector<NamedTensor> TensorsOf(const v1::Partition& partition, int index, Graph& graph) {
  const v1::Partition::Part& part = partition.parts(index);
  const int64_t known_nodes = part.nodes() + part.boundary_nodes();
  const auto tensor = []<typename T>(const char* name, std::vector<T>& values, int64_t elements) {
    values.resize(elements);
    return NamedTensor{{name, {elements}, DataTypeOf<T>()}, ViewOf(values)};
  };
  return {tensor("ids", graph.ids, known_nodes),
          tensor("inputs", graph.inputs, known_nodes * partition.features()),
          tensor("labels", graph.labels, part.nodes()),
          tensor("roles", graph.roles, part.nodes()),
          tensor("neighbours.offsets", graph.neighbours.offsets, part.nodes() + 1),
          tensor("neighbours.columns", graph.neighbours.columns, part.neighbours()),
          tensor("boundary.offsets", graph.boundary_offsets, partition.parts_size() + 1),
          tensor("shared.offsets", graph.shared.offsets, partition.parts_size() + 1),
          tensor("shared.columns", graph.shared.columns, part.shared_nodes())};
}

// The digest covers the rest of the description, and through its checksums every part.
std::string DigestOf(v1::CachedPartition cached) {
  cached.mutable_partition()->clear_digest();
  return ChecksumOfText(cached.SerializeAsString());
}

absl::Status Damaged(const fs::path& path) {
  return absl::DataLossError(absl::StrCat(path.string(), " is damaged"));
}

}  // namespace

absl::Status WritePartition(const Cut& cut, const fs::path& folder) {
  v1::CachedPartition cached;
  cached.set_format(kFormat);
  *cached.mutable_partition() = cut.Describe();
  for (int part = 0; part < cached.partition().parts_size(); ++part) {
    Graph graph = cut.Extract(part);
    const std::vector<NamedTensor> tensors = TensorsOf(cached.partition(), part, graph);
    ASSIGN_OR_RETURN(*cached.add_checksums(),
                     WriteChecksummed(PathOfPart(folder, part),
                                      std::bind_front(WriteSafetensors, std::span(tensors))));
  }
  cached.mutable_partition()->set_digest(DigestOf(cached));
  std::string json;
  RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(
      cached, &json, {.preserve_proto_field_names = true, .unquote_int64_if_possible = true}));
  return WriteChecksummed(folder / kDescription, [&](ByteSink sink) { sink(json); }).status();
}

absl::StatusOr<v1::CachedPartition> ReadDescription(const fs::path& folder) {
  ASSIGN_OR_RETURN(const std::string json, ReadTextFile(folder / kDescription));
  v1::CachedPartition cached;
  if (!google::protobuf::json::JsonStringToMessage(json, &cached).ok() ||
      cached.format() != kFormat || cached.partition().digest() != DigestOf(cached)) {
    return Damaged(folder / kDescription);
  }
  return cached;
}

absl::Status VerifyPart(const fs::path& folder, const v1::CachedPartition& cached, int part) {
  const fs::path path = PathOfPart(folder, part);
  ASSIGN_OR_RETURN(const std::string checksum, ChecksumOfFile(path));
  return part < cached.checksums_size() && checksum == cached.checksums(part) ? absl::OkStatus()
                                                                              : Damaged(path);
}

absl::StatusOr<Graph> ReadPart(const fs::path& folder, const v1::CachedPartition& cached,
                               int part) {
  RETURN_IF_ERROR(VerifyPart(folder, cached, part));
  Graph graph{.features = cached.partition().features(), .classes = cached.partition().classes()};
  std::ifstream file(PathOfPart(folder, part), std::ios::binary);
  RETURN_IF_ERROR(ReadSafetensors(file, TensorsOf(cached.partition(), part, graph)));
  return graph;
}

}  // namespace gradsync
