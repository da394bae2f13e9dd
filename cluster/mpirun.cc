#include "cluster/mpirun.h"

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cluster/mpirun_isolation.h"
#include "cluster/process.h"
#include "core/clock.h"
#include "core/status_macros.h"
#include "transport/mpi_world.h"

namespace gradsync {
namespace {

// An error's message is a clause that says why the installation is of no use.
absl::StatusOr<Mpirun> AskForVersion(const MpiInstallation& installation) {
  const std::string path = installation.mpirun;
  ASSIGN_OR_RETURN(const auto output, OutputPipe::Open());
  ProcessSpec command{.arguments = {path, "--version"},
                      .environment = {kWithoutRdma},
                      .output_fd = output->write_fd()};
  HideAnotherMpi(installation.prefix, command);
  ASSIGN_OR_RETURN(const auto process, Process::Start(command));
  std::string text;
  const auto exit = output->ReadUntilExit(*process, Now() + absl::Minutes(1), text);
  if (!exit || !exit->ok()) {
    return absl::NotFoundError(
        absl::StrCat(path, " --version ", exit ? exit->ToString() : "did not answer"));
  }
  // Open MPI 4 gives the second name when its program is not called mpirun.
  for (const std::string_view name : {"(Open MPI) ", "(OpenRTE) "}) {
    const size_t start = text.find(name);
    if (start == std::string::npos) continue;
    const std::string rest = text.substr(start + name.size());
    const std::string version = "Open MPI v" + rest.substr(0, rest.find('\n'));
    const int major_version = MajorVersionOfOpenMpi(version);
    if (major_version == 0) return absl::NotFoundError(absl::StrCat(path, " is ", version));
    return Mpirun{installation, version, major_version};
  }
  return absl::NotFoundError(absl::StrCat(path, " is not Open MPI's"));
}

}  // namespace

absl::StatusOr<Mpirun> FindMpirun(const MpiClues& clues) {
  ASSIGN_OR_RETURN(const std::vector<MpiInstallation> installations, FindMpiInstallations(clues));
  absl::Status first_failure;
  for (const MpiInstallation& installation : installations) {
    absl::StatusOr<Mpirun> mpirun = AskForVersion(installation);
    if (mpirun.ok()) return mpirun;
    first_failure.Update(mpirun.status());
  }
  if (clues.chosen.empty()) return NoOpenMpi(first_failure.message());
  return absl::InvalidArgumentError(absl::StrCat(
      kMpirunVariable, " must name the mpirun of Open MPI 4 or 5, but ", first_failure.message()));
}

const absl::StatusOr<Mpirun>& FindMpirun() {
  static const auto& mpirun = *new absl::StatusOr<Mpirun>(FindMpirun(MpiCluesOfThisProcess()));
  return mpirun;
}

}  // namespace gradsync
