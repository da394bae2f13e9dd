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

// An mpirun and the libmpi under the same prefix. Where several MPIs share a prefix, as in /usr,
// that mpirun may yet be another's.
struct MpiInstallation {
  std::filesystem::path prefix;
  std::filesystem::path mpirun;  // Empty if the prefix has none.
  std::filesystem::path library;
};

// What leads to an installation, the strongest evidence first.
struct MpiClues {
  std::filesystem::path starter_library;  // Of the mpirun that started this process.
  std::string chosen;                     // The value of kMpirunVariable.
  // Where this build looks for its libraries, and so the environment that it belongs to.
  std::vector<std::filesystem::path> library_folders;
  std::string path;  // The value of PATH.
};

MpiClues MpiCluesOfThisProcess();

// The installations to try, in order; at least one. Fails with InvalidArgument if the user's choice
// is unusable, and otherwise with NoOpenMpi.
absl::StatusOr<std::vector<MpiInstallation>> FindMpiInstallations(const MpiClues& clues);

// NotFound, with `cause` and what to install.
absl::Status NoOpenMpi(std::string_view cause);

// 4 or 5 for a `version` such as "Open MPI v4.1.4", and 0 for one that gradsync cannot use.
int MajorVersionOfOpenMpi(std::string_view version);

// The prefix of the installation that has this libmpi.
std::filesystem::path PrefixOfMpiLibrary(const std::filesystem::path& library);

// The names of the set variables, such as OPAL_PREFIX, that lead to files outside `prefix`.
// Containers and modules set them for their own Open MPI, and this one would obey them too.
std::vector<std::string> VariablesOfAnotherMpi(const std::filesystem::path& prefix);

}  // namespace gradsync

#endif  // GRADSYNC_TRANSPORT_MPI_INSTALLATION_H_
