#include "data/graph/graph_cache.h"

#include <sys/stat.h>
#include <xxhash.h>

#include <chrono>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <new>
#include <random>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/file_lock.h"
#include "base/status_macros.h"
#include "data/checksummed_file.h"
#include "data/files.h"
#include "data/graph/graph.h"
#include "data/graph/ogb.h"
#include "data/graph/part_files.h"
#include "data/graph/partition.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;

// Change this number whenever the reader, the generator or a partitioner makes something else of
// the same input.
constexpr char kGraphsFolder[] = "graphs-2";
constexpr char kAdvice[] = "; set GRADSYNC_CACHE to a writable folder for graph partitions";
constexpr auto kKeptUnused = std::chrono::days(30);

absl::StatusOr<fs::path> CacheRoot() {
  for (const auto& [variable, below] : {std::pair("GRADSYNC_CACHE", ""),
                                        {"XDG_CACHE_HOME", "gradsync"},
                                        {"HOME", ".cache/gradsync"}}) {
    if (const char* folder = std::getenv(variable); folder != nullptr && *folder != '\0')
      return fs::path(folder) / below / kGraphsFolder;
  }
  return InvalidArgument("HOME is not set", kAdvice);
}

// Caches each file's checksum under its inode and times, so that a rank need not read the whole
// graph just to find its part. The checksum is stored as a symbolic link, which appears atomically.
absl::StatusOr<std::string> ChecksumOfData(const std::string& path, const fs::path& root) {
  struct stat file{};
  if (stat(path.c_str(), &file) != 0) return BadDataFromErrno(path);
  const fs::path cached =
      root / absl::StrCat("file-", ChecksumOfText(absl::StrCat(
                                       path, " ", file.st_ino, " ", file.st_size, " ",
                                       file.st_ctim.tv_sec, " ", file.st_ctim.tv_nsec)));
  std::error_code error;
  if (const fs::path known = fs::read_symlink(cached, error); !error) return known.string();
  // A file that was written a moment ago may change again without getting a new timestamp.
  const bool has_settled = std::time(nullptr) > file.st_ctim.tv_sec + 2;
  const absl::StatusOr<std::string> checksum = ChecksumOfFile(path);
  if (!checksum.ok()) return BadData(path, checksum.status().message());
  if (has_settled) fs::create_symlink(*checksum, cached, error);
  return *checksum;
}

absl::StatusOr<std::string> FingerprintOf(const v1::PartitionRequest& request,
                                          const fs::path& root) {
  if (request.data() == kSyntheticData)
    return absl::StrCat("synthetic-", request.nodes(), "-", request.edges(), "-", request.seed());
  ASSIGN_OR_RETURN(const OgbFiles files, FindOgbFiles(request.data()));
  std::string checksums;
  for (const std::string& path : files.All()) {
    ASSIGN_OR_RETURN(const std::string checksum, path.empty() ? "" : ChecksumOfData(path, root));
    absl::StrAppend(&checksums, checksum, " ");
  }
  return ChecksumOfText(checksums);
}

// Null where the file system has no locks. Each process then computes its own copy.
absl::StatusOr<std::shared_ptr<std::FILE>> AwaitLock(const fs::path& path) {
  for (;; absl::SleepFor(absl::Milliseconds(50))) {
    auto lock = LockFile(path);
    if (absl::IsUnimplemented(lock.status())) return nullptr;
    if (lock.ok()) return lock;
    if (!absl::IsAlreadyExists(lock.status()))
      return InvalidArgument(lock.status().message(), kAdvice);
  }
}

bool IsIntact(const fs::path& folder, int parts) {
  const absl::StatusOr<v1::CachedPartition> cached = ReadDescription(folder);
  for (int part = 0; part < parts; ++part) {
    if (!cached.ok() || !VerifyPart(folder, *cached, part).ok()) return false;
  }
  return true;
}

void RemoveUnused(const fs::path& root) {
  std::error_code error;
  for (fs::directory_iterator entry(root, error), end; entry != end; entry.increment(error)) {
    struct stat status{};
    if (lstat(entry->path().c_str(), &status) != 0) continue;
    const auto used = std::chrono::system_clock::from_time_t(status.st_mtime);
    if (std::chrono::system_clock::now() - used > kKeptUnused) fs::remove_all(*entry, error);
  }
}

// Removes the drafts of a process that was killed while it held the lock.
void RemoveDrafts(const fs::path& graph) {
  std::error_code error;
  for (fs::directory_iterator entry(graph, error), end; entry != end; entry.increment(error)) {
    if (entry->path().extension() == ".unfinished") fs::remove_all(*entry, error);
  }
}

}  // namespace

v1::PartitionRequest PartitionRequestOf(const GraphModel& model, uint64_t seed, int parts) {
  v1::PartitionRequest request;
  request.set_data(model.training.data);
  request.set_nodes(model.nodes.value_or(0));
  request.set_edges(model.edges.value_or(0));
  request.set_seed(seed);
  request.set_at_random(model.partition == Partitioner::kRandom);
  request.set_parts(parts);
  return request;
}

absl::StatusOr<GraphCache> GraphCache::Open(const v1::PartitionRequest& request) {
  ASSIGN_OR_RETURN(fs::path root, CacheRoot());
  ASSIGN_OR_RETURN(std::string fingerprint, FingerprintOf(request, root));
  std::error_code ignored;
  fs::last_write_time(root / fingerprint, fs::file_time_type::clock::now(), ignored);
  return GraphCache(request, std::move(root), std::move(fingerprint));
}

absl::Status GraphCache::Fill() const try {
  ASSIGN_OR_RETURN(const auto lock, AwaitLock(root_ / fingerprint_ / ".lock"));
  if (IsIntact(FolderOf(request_.parts()), request_.parts())) return absl::OkStatus();
  RemoveUnused(root_);
  if (lock != nullptr) RemoveDrafts(root_ / fingerprint_);
  ASSIGN_OR_RETURN(const Graph whole, ReadWhole());
  return request_.parts() > 1 ? Store(whole, request_.parts()) : absl::OkStatus();
} catch (const std::bad_alloc&) {
  return BadData(request_.data(), "the graph does not fit in memory");
}

absl::StatusOr<v1::Partition> GraphCache::Describe(const Filler& fill) const {
  const fs::path folder = FolderOf(request_.parts());
  if (!ReadDescription(folder).ok()) RETURN_IF_ERROR(fill(request_));
  ASSIGN_OR_RETURN(const v1::CachedPartition cached, ReadDescription(folder));
  return cached.partition();
}

absl::StatusOr<GraphCache::Part> GraphCache::Load(int rank, const Filler& fill) const {
  const auto read = [&, folder = FolderOf(request_.parts())]() -> absl::StatusOr<Part> {
    ASSIGN_OR_RETURN(const v1::CachedPartition cached, ReadDescription(folder));
    ASSIGN_OR_RETURN(Graph graph, ReadPart(folder, cached, rank));
    return Part{cached.partition(), std::move(graph),
                static_cast<int64_t>(XXH3_64bits(fingerprint_.data(), fingerprint_.size()))};
  };
  if (absl::StatusOr<Part> part = read(); part.ok()) return part;
  RETURN_IF_ERROR(fill(request_));
  return read();
}

fs::path GraphCache::FolderOf(int parts) const {
  const fs::path graph = root_ / fingerprint_;
  if (parts == 1) return graph / "whole";
  return graph / (request_.at_random() ? absl::StrCat("random-", parts, "-", request_.seed())
                                       : absl::StrCat("metis-", parts));
}

absl::StatusOr<Graph> GraphCache::ReadWhole() const {
  if (const auto cached = ReadDescription(FolderOf(1)); cached.ok()) {
    if (absl::StatusOr<Graph> whole = ReadPart(FolderOf(1), *cached, 0); whole.ok()) return whole;
  }
  Graph whole;
  if (request_.data() == kSyntheticData) {
    whole = MakeSyntheticGraph(static_cast<int32_t>(request_.nodes()), request_.edges(),
                               request_.seed());
  } else {
    ASSIGN_OR_RETURN(const OgbFiles files, FindOgbFiles(request_.data()));
    ASSIGN_OR_RETURN(whole, ReadOgb(files));
    if (FingerprintOf(request_, root_).value_or("") != fingerprint_)
      return BadData(request_.data(), "changed while it was being read");
  }
  whole = WithLocality(whole);
  RETURN_IF_ERROR(Store(whole, /*parts=*/1));
  return whole;
}

absl::Status GraphCache::Store(const Graph& whole, int parts) const {
  ASSIGN_OR_RETURN(std::vector<int32_t> owners,
                   request_.at_random()
                       ? CutAtRandom(whole.neighbours.rows(), parts, request_.seed())
                       : CutByMetis(whole.neighbours, parts));
  const fs::path folder = FolderOf(parts);
  const fs::path draft = absl::StrCat(folder.string(), ".", std::random_device()(), ".unfinished");
  std::error_code error;
  fs::create_directories(draft, error);
  absl::Status status = WritePartition(Cut(whole, std::move(owners), parts), draft);
  if (status.ok() && !IsIntact(folder, parts)) {
    fs::remove_all(folder, error);
    fs::rename(draft, folder, error);
    if (error && !IsIntact(folder, parts))
      status = absl::ErrnoToStatus(error.value(), "cannot write " + folder.string());
  }
  fs::remove_all(draft, error);
  return status.ok() ? status : absl::UnavailableError(absl::StrCat(status.message(), kAdvice));
}

}  // namespace gradsync
