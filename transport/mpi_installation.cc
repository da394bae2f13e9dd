#include "transport/mpi_installation.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/environment.h"
#include "base/status_macros.h"
#include "base/text_file.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLibmpi = "libmpi.so.40";
// Debian gives the first name to whichever MPI is the default.
constexpr std::array kMpirunNames = {"mpirun", "mpirun.openmpi"};

// Empty if there is no such file.
fs::path RealPath(const fs::path& path) {
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

bool IsWithin(const fs::path& path, const fs::path& folder) {
  const fs::path real = RealPath(path);
  return !real.empty() && std::ranges::mismatch(folder, real).in1 == folder.end();
}

// Empty unless the file can be run.
fs::path RealProgram(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0 ? RealPath(path)
                                                                               : fs::path();
}

// Returns the libmpi under the prefix whose bin/ holds `program`, or an empty path.
fs::path LibraryOfProgram(const fs::path& program) {
  if (program.empty()) return {};
  utsname system{};
  uname(&system);
  const fs::path prefix = program.parent_path().parent_path();
  const std::string multiarch =
      absl::StrCat("lib/", std::string_view(system.machine), "-linux-gnu");
  for (const char* folder : {"lib", "lib64", multiarch.c_str()}) {
    if (fs::path library = prefix / folder / kLibmpi; !RealPath(library).empty()) return library;
  }
  return {};
}

std::optional<MpiInstallation> InstallationOfMpirun(const fs::path& path) {
  const fs::path mpirun = RealProgram(path);
  const fs::path library = LibraryOfProgram(mpirun);
  if (library.empty()) return std::nullopt;
  return MpiInstallation{mpirun.parent_path().parent_path(), mpirun, library};
}

MpiInstallation InstallationOfLibrary(const fs::path& library) {
  MpiInstallation installation{.prefix = PrefixOfMpiLibrary(library), .library = library};
  for (const char* name : kMpirunNames) {
    const fs::path mpirun = RealProgram(installation.prefix / "bin" / name);
    if (!mpirun.empty()) installation.mpirun = mpirun;
  }
  return installation;
}

// Returns the libmpi of the mpirun that started this process. Open MPI 5's mpirun sets a variable
// to its library folder. Open MPI 4's does not, but it or its daemon is an ancestor of every rank.
// Inside a container, their files may not be visible.
fs::path LibraryOfStarter() {
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) return {};
  if (const char* folder = std::getenv("OMPI_LIBDIR_LOC")) {
    const fs::path library = fs::path(folder) / kLibmpi;
    return RealPath(library).empty() ? fs::path() : library;
  }
  for (std::string pid = "self"; !pid.empty();) {
    const fs::path folder = fs::path("/proc") / pid;
    const fs::path program = RealPath(folder / "exe");
    if (program.stem() == "orterun" || program.stem() == "orted") return LibraryOfProgram(program);
    pid = ReadProcField(folder / "status", "PPid");
  }
  return {};
}

// The RPATH or RUNPATH of the program or library that holds this code.
std::vector<fs::path> OwnLibraryFolders() {
  Dl_info ignored{};
  link_map* own = nullptr;
  if (dladdr1(&kMpirunNames, &ignored, reinterpret_cast<void**>(&own), RTLD_DL_LINKMAP) == 0) {
    return {};
  }
  const char* strings = nullptr;
  std::optional<size_t> offset;
  for (const ElfW(Dyn)* entry = own->l_ld; entry->d_tag != DT_NULL; ++entry) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (entry->d_tag == DT_STRTAB) strings = reinterpret_cast<const char*>(entry->d_un.d_ptr);
    if (entry->d_tag == DT_RPATH || entry->d_tag == DT_RUNPATH) offset = entry->d_un.d_val;
  }
  if (strings == nullptr || !offset) return {};
  const std::string origin =
      RealPath(*own->l_name != '\0' ? own->l_name : "/proc/self/exe").parent_path();
  std::vector<fs::path> folders;
  for (const std::string_view folder : absl::StrSplit(strings + *offset, ':')) {
    folders.emplace_back(absl::StrReplaceAll(folder, {{"$ORIGIN", origin}, {"${ORIGIN}", origin}}));
  }
  return folders;
}

}  // namespace

MpiSearchHints MpiSearchHintsOfThisProcess() {
  return {LibraryOfStarter(), EnvironmentVariable(kMpirunVariable), OwnLibraryFolders(),
          EnvironmentVariable("PATH")};
}

absl::StatusOr<std::vector<MpiInstallation>> FindMpiInstallations(const MpiSearchHints& hints) {
  if (hints.chosen == kNoMpirun) {
    return absl::NotFoundError(absl::StrCat(kMpirunVariable, " is ", kNoMpirun, "; unset it"));
  }
  if (!hints.starter_library.empty()) {
    return std::vector{InstallationOfLibrary(hints.starter_library)};
  }
  if (!hints.chosen.empty()) {
    if (const auto chosen = InstallationOfMpirun(hints.chosen)) return std::vector{*chosen};
    return InvalidArgument(kMpirunVariable, " is ", hints.chosen, ", which is not an mpirun with ",
                           kLibmpi, " under its prefix; give the path of Open MPI's, or ",
                           kNoMpirun);
  }
  std::vector<MpiInstallation> found;
  for (const fs::path& folder : hints.library_folders) {
    if (!folder.is_absolute() || RealPath(folder / kLibmpi).empty()) continue;
    MpiInstallation own = InstallationOfLibrary(folder / kLibmpi);
    if (!own.mpirun.empty()) found.push_back(std::move(own));
  }
  fs::path other_mpirun;
  for (const std::string_view folder : absl::StrSplit(hints.path, ':')) {
    if (!folder.starts_with('/')) continue;
    for (const char* name : kMpirunNames) {
      const fs::path mpirun = fs::path(folder) / name;
      if (const auto installation = InstallationOfMpirun(mpirun)) found.push_back(*installation);
      if (other_mpirun.empty() && !RealProgram(mpirun).empty()) other_mpirun = mpirun;
    }
  }
  if (!found.empty()) return found;
  return NoOpenMpi(other_mpirun.empty()
                       ? "there is no mpirun on PATH"
                       : absl::StrCat(other_mpirun.string(), " is not Open MPI's"));
}

absl::Status NoOpenMpi(std::string_view cause) {
  return absl::NotFoundError(absl::StrCat(
      cause,
      "; install Open MPI 4 or 5, as with 'apt install openmpi-bin' or 'conda install -c "
      "conda-forge openmpi', and put its mpirun on PATH"));
}

int MajorVersionOfOpenMpi(std::string_view version) {
  for (const int usable : {4, 5}) {
    if (version.starts_with(absl::StrCat("Open MPI v", usable, "."))) return usable;
  }
  return 0;
}

fs::path PrefixOfMpiLibrary(const fs::path& library) {
  const fs::path folder = RealPath(library).parent_path();
  const bool multiarch = folder.filename().string().ends_with("-linux-gnu");
  return (multiarch ? folder.parent_path() : folder).parent_path();
}

std::vector<std::string> VariablesOfAnotherMpi(const fs::path& prefix) {
  constexpr std::array kFolders = {"PREFIX",  "EXEC_PREFIX", "INSTALL_PREFIX", "DESTDIR",
                                   "BINDIR",  "LIBDIR",      "LIBEXECDIR",     "PKGLIBDIR",
                                   "DATADIR", "DATAROOTDIR", "PKGDATADIR",     "SYSCONFDIR"};
  std::vector<std::string> names;
  for (const char* project : {"OPAL_", "PRTE_", "PMIX_"}) {
    for (const char* folder : kFolders) {
      std::string name = absl::StrCat(project, folder);
      const char* value = std::getenv(name.c_str());
      if (value == nullptr) continue;
      // A relocated installation needs the variables that point to its new place.
      std::error_code ignored;
      const bool is_ours = name.ends_with("PREFIX") ? fs::equivalent(value, prefix, ignored)
                                                    : IsWithin(value, prefix);
      if (!is_ours) names.push_back(std::move(name));
    }
  }
  return names;
}

}  // namespace gradsync
