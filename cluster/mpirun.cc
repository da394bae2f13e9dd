#include "cluster/mpirun.h"

#include <sys/mman.h>

#include <cstdlib>
#include <fstream>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/address.h"
#include "base/clock.h"
#include "base/environment.h"
#include "base/shell.h"
#include "base/status_macros.h"
#include "transport/mpi_world.h"

// From preload/embedded.cc.
extern "C" const char gradsync_preload_begin[], gradsync_preload_end[];  // NOLINT

namespace gradsync {
namespace {

// The path of a file in memory that holds the library for as long as this process lives. If it
// cannot be made, mpirun's dynamic linker says that it cannot load it.
std::string WritePreloadLibrary() {
  const int fd = memfd_create("gradsync-loopback.so", MFD_CLOEXEC);
  std::string path = absl::StrCat("/proc/", VisiblePid(), "/fd/", fd);
  std::ofstream(path) << std::string_view(gradsync_preload_begin, gradsync_preload_end);
  return path;
}

// An error's message is a clause that says why the installation is of no use.
absl::StatusOr<Mpirun> AskForVersion(const MpiInstallation& installation) {
  const std::string path = installation.mpirun;
  ProcessSpec command{.arguments = {path, "--version"}, .environment = {kWithoutRdma}};
  HideAnotherMpi(installation.prefix, command);
  ASSIGN_OR_RETURN(CapturedProcess child, CapturedProcess::Start(command));
  const auto exit = child.ReadUntilExit(Now() + absl::Minutes(1));
  if (!exit || !exit->ok()) {
    return absl::NotFoundError(
        absl::StrCat(path, " --version ", exit ? exit->ToString() : "did not answer"));
  }
  // Open MPI 4 gives the second name when its program is not called mpirun.
  for (const std::string_view name : {"(Open MPI) ", "(OpenRTE) "}) {
    const size_t start = child.text.find(name);
    if (start == std::string::npos) continue;
    const std::string rest = child.text.substr(start + name.size());
    const std::string version = "Open MPI v" + rest.substr(0, rest.find('\n'));
    const int major_version = MajorVersionOfOpenMpi(version);
    if (major_version == 0) return absl::NotFoundError(absl::StrCat(path, " is ", version));
    return Mpirun{installation, version, major_version};
  }
  return absl::NotFoundError(absl::StrCat(path, " is not Open MPI's"));
}

}  // namespace

absl::StatusOr<Mpirun> FindMpirun(const MpiSearchHints& hints) {
  ASSIGN_OR_RETURN(const std::vector<MpiInstallation> installations, FindMpiInstallations(hints));
  absl::Status first_failure;
  for (const MpiInstallation& installation : installations) {
    absl::StatusOr<Mpirun> mpirun = AskForVersion(installation);
    if (mpirun.ok()) return mpirun;
    first_failure.Update(mpirun.status());
  }
  if (hints.chosen.empty()) return NoOpenMpi(first_failure.message());
  return InvalidArgument(kMpirunVariable, " must name the mpirun of Open MPI 4 or 5, but ",
                         first_failure.message());
}

const absl::StatusOr<Mpirun>& FindMpirun() {
  static const auto& mpirun =
      *new absl::StatusOr<Mpirun>(FindMpirun(MpiSearchHintsOfThisProcess()));
  return mpirun;
}

void KeepMpirunOnLoopback(ProcessSpec& mpirun) {
  static const std::string* const library = new std::string(WritePreloadLibrary());
  const std::string users = EnvironmentVariable("LD_PRELOAD");
  mpirun.environment["LD_PRELOAD"] = absl::StrCat(users, " ", *library);
  // A user's program may have servers of its own, so the ranks do not inherit the library.
  mpirun.arguments.insert(mpirun.arguments.begin() + 1, {"-x", "LD_PRELOAD=" + users});
  // UCX starts only if the user has chosen it, and would then listen on every device.
  if (std::getenv("UCX_NET_DEVICES") == nullptr) mpirun.environment["UCX_NET_DEVICES"] = "lo";
}

void HideAnotherMpi(const std::filesystem::path& prefix, ProcessSpec& mpirun) {
  std::vector<std::string> words = {"env"};
  for (const std::string& name : VariablesOfAnotherMpi(prefix)) {
    words.insert(words.end(), {"-u", name});
  }
  if (words.size() > 1)
    mpirun.arguments.insert(mpirun.arguments.begin(), words.begin(), words.end());
}

DaemonCommand ParseDaemonCommand(std::span<const std::string> words) {
  DaemonCommand command;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& option = words[i];
    if ((option != "--pmixmca" && option != "--prtemca") || i + 2 >= words.size()) {
      absl::StrAppend(&command.line, option, " ");
      continue;
    }
    const std::string& name = words[++i];
    std::string value = words[++i];
    // mpirun puts double quotes around a value, and escapes nothing within them.
    if (value.size() >= 2 && value.starts_with('"') && value.ends_with('"'))
      value = value.substr(1, value.size() - 2);
    if (option == "--pmixmca") {
      command.variables["PMIX_MCA_" + name] = value;
    } else {
      absl::StrAppend(&command.line, ShellLine({option, name, value}), " ");
    }
  }
  return command;
}

}  // namespace gradsync
