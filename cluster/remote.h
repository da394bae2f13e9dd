#ifndef GRADSYNC_CLUSTER_REMOTE_H_
#define GRADSYNC_CLUSTER_REMOTE_H_

#include <sys/types.h>

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace gradsync {

// Returns those of a launcher's `variables` that its processes need on hosts reached by ssh: the
// launch's token, and the settings of the libraries that they use. Variables that describe the
// launcher's own machine are left out. Every name is one that a shell can export.
std::map<std::string, std::string> ForwardedVariables(
    const std::map<std::string, std::string>& variables);

// Begins a shell command on another host. If that shell died of a stop signal, the job's processes
// there would die with it. The shells that it starts also ignore those signals.
inline constexpr std::string_view kIgnoreStopSignals = "trap '' HUP INT TERM; ";

bool IsThisHost(std::string_view host);

// How a launcher reaches its hosts.
struct HostAccess {
  enum Kind {
    kSsh,   // Or the command in GRADSYNC_SSH.
    kSrun,  // To the nodes of the allocation that we are in.
    kLab,
  };
  Kind kind = kSsh;
  pid_t lab_keeper = 0;  // See RunningLab::keeper.

  // Whether `host` is where we already are.
  bool IsHere(std::string_view host) const;

  // "ssh", "srun", or "lab" and the keeper's id.
  std::string Name() const;
  static std::optional<HostAccess> FromName(std::string_view name);
};

// Returns the command that runs `arguments` on `host`. It is the one way to run anything there. The
// launch's token and the libraries' settings pass from that command's environment to the host.
std::vector<std::string> OnHost(const HostAccess& via, const std::string& host,
                                std::vector<std::string> arguments);

// For `gradsync internal ssh`: returns the ssh command that this process is to become, to run
// `arguments` on `host`. ssh passes no variable on, and anyone can read a command line. So this
// also replaces our standard input with the ForwardedVariables, which the command reads there.
absl::StatusOr<std::vector<std::string>> PrepareSsh(const std::string& host,
                                                    std::span<const std::string> arguments);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_REMOTE_H_
