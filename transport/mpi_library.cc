#include "transport/mpi_library.h"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "transport/mpi_installation.h"

namespace gradsync {
namespace {

// The path of any MPI's library that is in this process, as mpi4py's is; empty if there is none.
std::string LoadedMpiLibrary() {
  std::string found;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) {
        const std::string_view path = library->dlpi_name;
        const std::string_view name = path.substr(path.rfind('/') + 1);
        // The copy in a wheel has a digest after a dash.
        for (const std::string_view start : {"libmpi.so", "libmpi-", "libmpich.so"}) {
          if (!name.starts_with(start)) continue;
          *static_cast<std::string*>(data) = path;
          return 1;
        }
        return 0;
      },
      &found);
  return found;
}

absl::StatusOr<std::string> ChooseMpiLibrary() {
  const MpiSearchHints hints = MpiSearchHintsOfThisProcess();
  if (std::string loaded = LoadedMpiLibrary(); !loaded.empty() && hints.chosen != kNoMpirun) {
    return loaded;
  }
  ASSIGN_OR_RETURN(const std::vector<MpiInstallation> installations, FindMpiInstallations(hints));
  return installations.front().library.string();
}

// 0 unless Open MPI's mpirun started this process.
int MajorVersionOfStarter() {
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) return 0;
  if (std::getenv("PRTE_LAUNCHED") != nullptr) return 5;
  return std::getenv("OMPI_MCA_orte_launch") != nullptr ? 4 : 0;
}

// Searches the global scope, not the library's handle. A program that links libmpi has its own
// copies of the predefined objects, and the library uses those.
template <typename Pointer>
absl::Status FindMpiSymbol(const std::string& file, const char* name, Pointer& pointer) {
  pointer = reinterpret_cast<Pointer>(dlsym(RTLD_DEFAULT, name));
  return pointer != nullptr ? absl::OkStatus() : NoOpenMpi(absl::StrCat(file, " lacks ", name));
}

absl::StatusOr<MpiLibrary> OpenMpiLibrary() {
  ASSIGN_OR_RETURN(const std::string file, ChooseMpiLibrary());
  // Open MPI's plug-ins may expect its symbols in the global scope.
  void* const handle = dlopen(file.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (handle == nullptr) return NoOpenMpi(absl::StrCat("libmpi does not load: ", dlerror()));
  if (dlsym(handle, "ompi_mpi_comm_world") == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("this process has loaded ", file, ", which is not Open MPI's"));
  }
  MpiLibrary mpi;
  mpi.prefix = PrefixOfMpiLibrary(file);
#define GRADSYNC_FIND_CALL(name, parameters) RETURN_IF_ERROR(FindMpiSymbol(file, #name, mpi.name));
#define GRADSYNC_FIND_HANDLE(type, name) RETURN_IF_ERROR(FindMpiSymbol(file, #name, mpi.name));
  GRADSYNC_MPI_CALLS(GRADSYNC_FIND_CALL)
  GRADSYNC_MPI_HANDLES(GRADSYNC_FIND_HANDLE)
#undef GRADSYNC_FIND_CALL
#undef GRADSYNC_FIND_HANDLE

  // MPI allows both of these calls at any time, on any thread.
  std::array<char, kMpiMaxLibraryVersionString> text{};
  int length = 0;
  int running = 0;
  mpi.MPI_Get_library_version(text.data(), &length);
  mpi.MPI_Initialized(&running);
  const std::string_view full_version = text.data();
  const std::string_view version = full_version.substr(0, full_version.find(','));
  mpi.major_version = MajorVersionOfOpenMpi(version);
  if (mpi.major_version == 0) return NoOpenMpi(absl::StrCat(file, " is ", version));
  const int starter = MajorVersionOfStarter();
  if (running || starter == 0 || starter == mpi.major_version) return mpi;
  return absl::FailedPreconditionError(
      absl::StrFormat("this process has loaded %s, which is %s, but the mpirun that started it is "
                      "Open MPI %d's; use that library's own mpirun",
                      file, version, starter));
}

const absl::StatusOr<MpiLibrary>& OpenedMpiLibrary() {
  static const auto& library = *new absl::StatusOr<MpiLibrary>(OpenMpiLibrary());
  return library;
}

}  // namespace

absl::Status LoadMpi() { return OpenedMpiLibrary().status(); }

bool IsMpiAvailable() { return ChooseMpiLibrary().ok(); }

const MpiLibrary& Mpi() { return *OpenedMpiLibrary(); }

}  // namespace gradsync
