#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "data/images/formats.h"

namespace gradsync {
namespace {

constexpr ImageShape kShape = {32, 32, 3};
constexpr int kPlaneBytes = 32 * 32;
constexpr int kBatches = 5;

// A record is its labels, of which we take the last, then a red, a green and a blue plane.
struct Edition {
  int classes;
  int label_bytes;
  std::string_view test_file;
};

constexpr Edition kCifar10 = {10, 1, "test_batch.bin"};
constexpr Edition kCifar100 = {100, 2, "test.bin"};

std::string BatchName(int number) { return absl::StrCat("data_batch_", number, ".bin"); }

// The highest number among CIFAR-10's training files, or 0.
int LastBatch(const Folder& folder) {
  int number = kBatches;
  while (number > 0 && !folder.FindFile(BatchName(number))) --number;
  return number;
}

absl::Status Append(const std::string& path, const Edition& edition, PackedImages& images) {
  ASSIGN_OR_RETURN(const std::vector<uint8_t> bytes, ReadDataFile(path));
  const size_t record_bytes = edition.label_bytes + kShape.bytes();
  if (bytes.empty() || bytes.size() % record_bytes != 0) {
    return BadData(path, absl::StrCat("is truncated or not CIFAR-", edition.classes, ": it has ",
                                      bytes.size(), " bytes, and a record has ", record_bytes));
  }
  const size_t records = bytes.size() / record_bytes;
  const size_t filled = images.values.size();
  images.values.resize(filled + records * kShape.bytes());
  uint8_t* out = &images.values[filled];
  for (size_t record = 0; record < records; ++record) {
    const uint8_t* planes = &bytes[record * record_bytes + edition.label_bytes];
    const int label = planes[-1];
    if (label >= edition.classes) {
      return BadData(path, absl::StrCat("is corrupt: record ", record + 1, " has label ", label,
                                        ", and the highest is ", edition.classes - 1));
    }
    images.labels.push_back(label);
    for (int pixel = 0; pixel < kPlaneBytes; ++pixel) {
      for (int c = 0; c < kShape.channels; ++c) *out++ = planes[c * kPlaneBytes + pixel];
    }
  }
  return absl::OkStatus();
}

}  // namespace

bool HoldsCifar(const Folder& folder) {
  return LastBatch(folder) > 0 || folder.FindFile("train.bin");
}

absl::StatusOr<std::unique_ptr<Dataset>> OpenCifar(const Folder& folder, const ModelInfo& model) {
  const int batches = LastBatch(folder);
  if (batches > 0 && folder.FindFile("train.bin")) {
    return BadData(folder.path, "holds both CIFAR-10 and CIFAR-100; keep one data set in a folder");
  }
  const Edition& edition = batches > 0 ? kCifar10 : kCifar100;
  PackedImages train{.shape = kShape}, test{.shape = kShape};
  for (int number = 1; number <= std::max(1, batches); ++number) {
    const std::string name = batches > 0 ? BatchName(number) : "train.bin";
    RETURN_IF_ERROR(Append(folder.FindFile(name).value_or(folder.PathOf(name)), edition, train));
  }
  if (const std::optional<std::string> path = folder.FindFile(edition.test_file)) {
    RETURN_IF_ERROR(Append(*path, edition, test));
  }
  return MakeInMemory(folder.path, std::move(train), std::move(test), model);
}

}  // namespace gradsync
