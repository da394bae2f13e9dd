#include "service/local_token.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/status_macros.h"

namespace gradsync {
namespace {

// Empty if this user has no home.
std::filesystem::path TokenFolder() {
  const auto absolute = [](const char* path) {
    return std::filesystem::path(path != nullptr && path[0] == '/' ? path : "");
  };
  if (const auto state = absolute(std::getenv("XDG_STATE_HOME")); !state.empty())
    return state / "gradsync/tokens";
  std::filesystem::path home = absolute(std::getenv("HOME"));
  if (home.empty()) {
    // A system service often has no HOME.
    if (const passwd* user = getpwuid(geteuid())) home = absolute(user->pw_dir);
  }
  return home.empty() ? home : home / ".local/state/gradsync/tokens";
}

std::string TokenFileName(const Address& address) {
  const std::string network = NetworkId();
  return absl::StrFormat("%s-%08x", absl::StrReplaceAll(address.ToString(), {{"/", "%"}}),
                         XXH3_64bits(network.data(), network.size()) & 0xffffffff);
}

bool IsForOwnerAlone(int fd) {
  struct stat file{};
  return fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_uid == geteuid() &&
         (file.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

std::optional<std::string> ReadOfferedToken(const std::filesystem::path& path) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (fd < 0) return std::nullopt;
  const absl::Cleanup close_file = [fd] { close(fd); };
  // A service that was killed leaves its file behind, but not its lock.
  const bool is_live = flock(fd, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  if (!is_live || !IsForOwnerAlone(fd)) return std::nullopt;
  std::array<char, 256> text{};
  const ssize_t size = read(fd, text.data(), text.size());
  if (size <= 0) return std::nullopt;
  return std::string(absl::StripAsciiWhitespace({text.data(), static_cast<size_t>(size)}));
}

}  // namespace

bool IsLocal(const Address& address) {
  return IsLoopback(address.host) || address.host.starts_with(kUnixPrefix);
}

absl::StatusOr<std::unique_ptr<LocalToken>> LocalToken::Offer(const Address& address,
                                                              std::string_view token) {
  const std::filesystem::path folder = TokenFolder();
  const auto refuse = [&](std::string_view cause) {
    return InvalidArgument("cannot keep the service's token in ",
                           folder.empty() ? "a home folder" : folder.string(), ": ", cause,
                           "; give --token-file, or set XDG_STATE_HOME to a folder of your own");
  };
  const auto refuse_errno = [&] { return refuse(std::generic_category().message(errno)); };
  if (folder.empty()) return refuse("this user has none");
  std::error_code error;
  std::filesystem::create_directories(folder.parent_path(), error);
  if (error) return refuse(error.message());
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) return refuse_errno();

  // The file gets its name only once it is whole and locked.
  std::string draft = folder / ".new-XXXXXX";
  const int fd = mkostemp(draft.data(), O_CLOEXEC);
  if (fd < 0) return refuse_errno();
  std::unique_ptr<LocalToken> offered(new LocalToken(fd, draft));
  if (!IsForOwnerAlone(fd)) return refuse("its file system cannot keep a file from other users");
  const std::string line = absl::StrCat(token, "\n");
  const std::filesystem::path path = folder / TokenFileName(address);
  if (flock(fd, LOCK_EX | LOCK_NB) != 0 ||
      write(fd, line.data(), line.size()) != std::ssize(line) ||
      std::rename(draft.c_str(), path.c_str()) != 0) {
    return refuse_errno();
  }
  offered->path_ = path;
  return offered;
}

LocalToken::~LocalToken() {
  unlink(path_.c_str());
  close(fd_);
}

std::optional<LocalService> FindLocalService(std::string_view address) {
  const absl::StatusOr<Address> given = ParseAddress(address);
  const std::filesystem::path folder = TokenFolder();
  if (!given.ok() || folder.empty()) return std::nullopt;
  std::vector<Address> candidates = {*given};
  if (given->host == "localhost")
    candidates = {{std::string(kLoopback), given->port}, {"::1", given->port}};
  for (const Address& candidate : candidates) {
    if (std::optional<std::string> token = ReadOfferedToken(folder / TokenFileName(candidate)))
      return LocalService{candidate.ToString(), *std::move(token)};
  }
  return std::nullopt;
}

}  // namespace gradsync
