#ifndef GRADSYNC_CLUSTER_REMOTE_H_
#define GRADSYNC_CLUSTER_REMOTE_H_

#include <sys/types.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace gradsync {

// Begins a shell command on another host, whose death would end a job's processes there. The shells
// that it starts keep the stop signals ignored.
inline constexpr std::string_view kIgnoreStopSignals = "trap '' HUP INT TERM; ";

bool IsThisHost(std::string_view host);

// What a POSIX shell reads back as these words.
std::string ShellLine(const std::vector<std::string>& words);

// How a launcher reaches its hosts.
struct Route {
  enum Kind {
    kSsh,   // Or the words of GRADSYNC_SSH in its place.
    kSrun,  // To the nodes of the allocation that we are in.
    kLab,
  };
  Kind kind = kSsh;
  pid_t lab_keeper = 0;

  // Whether `host` is where we already are.
  bool IsHere(std::string_view host) const;

  // "ssh", "srun", or "lab" and the keeper's id.
  std::string Name() const;
  static std::optional<Route> FromName(std::string_view name);
};

// The one way to run something on a host: the arguments that, run here, run `arguments` there. The
// launch's token and the libraries' settings pass from their environment to that of `arguments`.
std::vector<std::string> OnHost(const Route& route, const std::string& host,
                                std::vector<std::string> arguments);

// For `gradsync internal ssh`: returns the ssh command that this process is to become, to run
// `arguments` on `host`. ssh passes no variable on, and anyone can read a command line. So this
// also replaces our standard input with the ForwardedVariables, which the command reads there.
absl::StatusOr<std::vector<std::string>> PrepareSsh(const std::string& host,
                                                    std::span<const std::string> arguments);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_REMOTE_H_
