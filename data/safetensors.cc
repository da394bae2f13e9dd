#include "data/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/data_type.h"
#include "core/plan.h"

namespace gradsync {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

// The format's own limit.
constexpr uint64_t kMostHeaderBytes = 100'000'000;
// Indexed by DataType.
constexpr std::array kTypeNames = {"F32", "F64", "I32", "I64", "F16", "BF16"};

json EntryOf(const TensorSpec& spec) {
  return {{"dtype", kTypeNames[static_cast<int>(spec.type)]}, {"shape", spec.shape}};
}

// Each of `from`'s matrices has `rows` by `columns` elements.
void Transpose(const TensorSpec& spec, int64_t rows, int64_t columns, const char* from, char* to) {
  const int64_t size = SizeOf(spec.type);
  for (int64_t first = 0; first < ElementsOf(spec); first += rows * columns) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        std::memcpy(to + (first + column * rows + row) * size,
                    from + (first + row * columns + column) * size, size);
      }
    }
  }
}

int64_t Pixels(const TensorSpec& spec) { return spec.shape[2] * spec.shape[3]; }

bool ReadElements(std::istream& file, const NamedTensor& tensor) {
  const TensorSpec& spec = tensor.spec;
  char* values = static_cast<char*>(tensor.values.data);
  if (!tensor.channels_last) return file.read(values, BytesOf(spec)).good();
  std::string row_major(BytesOf(spec), '\0');
  if (!file.read(row_major.data(), std::ssize(row_major))) return false;
  Transpose(spec, spec.shape[1], Pixels(spec), row_major.data(), values);
  return true;
}

}  // namespace

void WriteSafetensors(std::span<const NamedTensor> tensors, ByteSink sink) {
  // The widest first, so that all are aligned for a reader that maps the file.
  std::vector<NamedTensor> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, {},
                           [](const NamedTensor& each) { return -SizeOf(each.spec.type); });
  json entries = {{"__metadata__", {{"format", "pt"}}}};
  for (int64_t offset = 0; const NamedTensor& tensor : ordered) {
    json& entry = entries[tensor.spec.name] = EntryOf(tensor.spec);
    entry["data_offsets"] = {offset, offset + BytesOf(tensor.spec)};
    offset += BytesOf(tensor.spec);
  }
  std::string header = entries.dump();
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const uint64_t header_bytes = header.size();
  sink({reinterpret_cast<const char*>(&header_bytes), sizeof(header_bytes)});
  sink(header);
  for (const NamedTensor& tensor : ordered) {
    const char* values = static_cast<const char*>(tensor.values.data);
    std::string_view bytes(values, BytesOf(tensor.spec));
    std::string row_major(tensor.channels_last ? bytes.size() : 0, '\0');
    if (tensor.channels_last) {
      Transpose(tensor.spec, Pixels(tensor.spec), tensor.spec.shape[1], values, row_major.data());
      bytes = row_major;
    }
    sink(bytes);
  }
}

absl::Status ReadSafetensors(std::istream& file, std::span<const NamedTensor> tensors) {
  const auto malformed = [] { return absl::DataLossError("it is not a whole safetensors file"); };
  const uint64_t file_bytes = file.seekg(0, std::ios::end).tellg();
  uint64_t header_bytes = 0;
  if (!file.seekg(0).read(reinterpret_cast<char*>(&header_bytes), sizeof(header_bytes)) ||
      header_bytes > std::min(kMostHeaderBytes, file_bytes - sizeof(header_bytes))) {
    return malformed();
  }
  std::string header(header_bytes, '\0');
  file.read(header.data(), std::ssize(header));
  // Nothing that we use lies deeper, and copying or printing deep values would recurse.
  const auto shallow = [](int depth, json::parse_event_t, const json&) { return depth <= 3; };
  json entries = json::parse(header, shallow, /*allow_exceptions=*/false);
  if (!entries.is_object()) return malformed();
  entries.erase("__metadata__");
  const uint64_t start = sizeof(header_bytes) + header_bytes;
  for (const NamedTensor& tensor : tensors) {
    const std::string& name = tensor.spec.name;
    if (!entries.contains(name))
      return absl::FailedPreconditionError(absl::StrCat("it lacks ", name));
    json entry = std::move(entries[name]);
    entries.erase(name);
    if (!entry.is_object()) return malformed();
    const json offsets = std::move(entry["data_offsets"]);
    entry.erase("data_offsets");
    if (entry != EntryOf(tensor.spec)) {
      return absl::FailedPreconditionError(absl::StrCat(
          "its ", name, " is ", entry.dump(), ", but this job's is ", EntryOf(tensor.spec).dump()));
    }
    if (!offsets.is_array() || offsets.size() != 2 || !offsets[0].is_number_unsigned())
      return malformed();
    const uint64_t first = offsets[0];
    if (first > file_bytes - start || offsets[1] != first + BytesOf(tensor.spec) ||
        !ReadElements(file.seekg(start + first), tensor)) {
      return malformed();
    }
  }
  if (entries.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("it has ", entries.begin().key(), ", which this job lacks"));
}

}  // namespace gradsync
