#ifndef GRADSYNC_TRANSPORT_MPI_INSTALLATION_H_
#define GRADSYNC_TRANSPORT_MPI_INSTALLATION_H_

// Where Open MPI is on this machine. Nothing here loads or runs it.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace gradsync {

// The user's choice: the path of an mpirun, or kNoMpirun to do without MPI.
inline constexpr char kMpirunVariable[] = "GRADSYNC_MPIRUN";
inline constexpr std::string_view kNoMpirun = "none";

// An mpirun and the libmpi under the same prefix. If several MPIs share the prefix, as in /usr,
// that mpirun may still belong to another MPI.
struct MpiInstallation {
  std::filesystem::path prefix;
  std::filesystem::path mpirun;  // Empty if the prefix has none.
  std::filesystem::path library;
};

// Where to look for Open MPI, in order of precedence.
struct MpiSearchHints {
  std::filesystem::path starter_library;  // The libmpi of the mpirun that started us.
  std::string chosen;                     // The value of kMpirunVariable.
  // This build's RPATH, which leads to the environment that it was installed in.
  std::vector<std::filesystem::path> library_folders;
  std::string path;  // The value of PATH.
};

MpiSearchHints MpiSearchHintsOfThisProcess();

// The installations to try, in order; at least one. Fails with InvalidArgument if the user's choice
// is unusable, and otherwise with NoOpenMpi.
absl::StatusOr<std::vector<MpiInstallation>> FindMpiInstallations(const MpiSearchHints& hints);

// Returns NotFound with `cause` and advice on what to install.
absl::Status NoOpenMpi(std::string_view cause);

// 4 or 5 for a `version` such as "Open MPI v4.1.4", and 0 for one that gradsync cannot use.
int MajorVersionOfOpenMpi(std::string_view version);

// The prefix of the installation that has this libmpi.
std::filesystem::path PrefixOfMpiLibrary(const std::filesystem::path& library);

// Returns the environment variables, such as OPAL_PREFIX, that point outside `prefix`. Containers
// and modules set them for their own Open MPI, and the one at `prefix` would obey them too.
std::vector<std::string> VariablesOfAnotherMpi(const std::filesystem::path& prefix);

}  // namespace gradsync

#endif  // GRADSYNC_TRANSPORT_MPI_INSTALLATION_H_
