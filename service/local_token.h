#ifndef GRADSYNC_SERVICE_LOCAL_TOKEN_H_
#define GRADSYNC_SERVICE_LOCAL_TOKEN_H_

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "base/address.h"

namespace gradsync {

// How a service that has made its own token hands it to the clients of the same user.

// Whether only this machine can reach the address.
bool IsLocal(const Address& address);

// A file under $XDG_STATE_HOME that only this user can read. It is named after the service's
// address and network, and locked while this object lives, so a client never gives the token to
// whatever listens there later, or to the same port of another machine that shares the folder.
class LocalToken {
 public:
  // The service must listen on `address` for as long as the result lives. Errors are
  // InvalidArgument.
  static absl::StatusOr<std::unique_ptr<LocalToken>> Offer(const Address& address,
                                                           std::string_view token);

  LocalToken(const LocalToken&) = delete;
  LocalToken& operator=(const LocalToken&) = delete;

  // Removes the file.
  ~LocalToken();

  const std::filesystem::path& path() const { return path_; }

 private:
  LocalToken(int fd, std::filesystem::path path) : fd_(fd), path_(std::move(path)) {}

  const int fd_;
  std::filesystem::path path_;
};

struct LocalService {
  // The only address to send the token to. "localhost" stands for several addresses, and another
  // user's process may listen on one of them.
  std::string address;
  std::string token;
};

// Returns nothing unless a live service of this user offers a token for `address`.
std::optional<LocalService> FindLocalService(std::string_view address);

}  // namespace gradsync

#endif  // GRADSYNC_SERVICE_LOCAL_TOKEN_H_
