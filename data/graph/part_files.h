#ifndef GRADSYNC_DATA_GRAPH_PART_FILES_H_
#define GRADSYNC_DATA_GRAPH_PART_FILES_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "data/graph/partition.h"
#include "proto/graph.pb.h"

namespace gradsync {

// A partition on disk: a folder with a description and a file for each part. docs/training.md has
// the format. Reading fails for one that is missing, damaged or of another format.

// The folder must exist.
absl::Status WritePartition(const Cut& cut, const std::filesystem::path& folder);

absl::StatusOr<v1::CachedPartition> ReadDescription(const std::filesystem::path& folder);

absl::Status VerifyPart(const std::filesystem::path& folder, const v1::CachedPartition& cached,
                        int part);

// Verifies and reads one part. It opens no other part's file.
absl::StatusOr<Graph> ReadPart(const std::filesystem::path& folder,
                               const v1::CachedPartition& cached, int part);

}  // namespace gradsync

#endif  // GRADSYNC_DATA_GRAPH_PART_FILES_H_
