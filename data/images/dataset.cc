#include "data/images/dataset.h"

#include <algorithm>
#include <new>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "data/files.h"
#include "data/images/formats.h"
#include "job/workload.h"

namespace gradsync {
namespace {

struct Format {
  std::string_view description;
  // Looks only at file names, and leaves it to `open` to say what is missing or damaged.
  bool (*holds)(const Folder&);
  absl::StatusOr<std::unique_ptr<Dataset>> (*open)(const Folder&, const ModelInfo&);
};

// The first that a folder holds is used.
constexpr Format kFormats[] = {
    {"IDX files (train-images-idx3-ubyte and train-labels-idx1-ubyte, gzipped or not)", HoldsIdx,
     OpenIdx},
    {"CIFAR's binary version (data_batch_1.bin or train.bin)", HoldsCifar, OpenCifar},
    {"JPEG or PNG files in a subfolder for each class", HoldsImageFolder, OpenImageFolder},
};

const Format* Recognise(const Folder& folder) {
  for (const Format& format : kFormats) {
    if (format.holds(folder)) return &format;
  }
  return nullptr;
}

// Unpacking an archive often leaves the data a level or two down.
std::optional<std::string> FindDataBelow(const Folder& folder, int levels) {
  constexpr size_t kMaxTried = 32;
  for (size_t i = 0; i < std::min(folder.subfolders.size(), kMaxTried); ++i) {
    const absl::StatusOr<Folder> subfolder = ListFolder(folder.PathOf(folder.subfolders[i]));
    if (!subfolder.ok()) continue;
    if (Recognise(*subfolder) != nullptr) return subfolder->path;
    if (levels == 1) continue;
    if (std::optional<std::string> path = FindDataBelow(*subfolder, levels - 1)) return path;
  }
  return std::nullopt;
}

std::string DescribeContents(const Folder& folder) {
  constexpr size_t kMaxNamed = 5;
  std::vector<std::string> names = folder.files;
  for (const std::string& name : folder.subfolders) names.push_back(name + "/");
  if (names.empty()) return "nothing";
  if (names.size() <= kMaxNamed) return absl::StrJoin(names, ", ");
  return absl::StrCat(absl::StrJoin(names.begin(), names.begin() + kMaxNamed, ", "), " and ",
                      names.size() - kMaxNamed, " more");
}

absl::Status Unrecognised(const Folder& folder) {
  std::string message = absl::StrCat("found ", DescribeContents(folder), "; expected ");
  for (const Format& format : kFormats) {
    absl::StrAppend(&message, &format == kFormats ? "" : ", or ", format.description);
  }
  if (const std::optional<std::string> path = FindDataBelow(folder, /*levels=*/2)) {
    absl::StrAppend(&message, ". Did you mean ", *path, "?");
  }
  return BadData(folder.path, message);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Dataset>> OpenDataset(const std::string& data,
                                                     const ModelInfo& model, uint64_t seed) try {
  if (absl::EqualsIgnoreCase(data, kSyntheticData)) return MakeSynthetic(model, seed);
  const absl::StatusOr<Folder> folder = ListFolder(data);
  if (!folder.ok()) {
    return InvalidArgument(folder.status().message(),
                           "; the data must be a folder or \"synthetic\"");
  }
  const Format* format = Recognise(*folder);
  if (format == nullptr) return Unrecognised(*folder);
  // Image subfolders beside IDX or CIFAR files are no conflict, as they are more often plots than
  // data.
  if (HoldsIdx(*folder) && HoldsCifar(*folder)) {
    return BadData(data, "holds both IDX and CIFAR files; keep one data set in a folder");
  }
  ASSIGN_OR_RETURN(std::unique_ptr<Dataset> dataset, format->open(*folder, model));
  if (dataset->classes() < 2) return BadData(data, "holds one class; training needs at least two");
  return dataset;
} catch (const std::bad_alloc&) {
  return BadData(data, "does not fit in memory");
}

}  // namespace gradsync
