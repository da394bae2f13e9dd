#include "cluster/mpirun_isolation.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "control/address.h"
#include "transport/mpi_installation.h"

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

}  // namespace

void KeepMpirunOnLoopback(ProcessSpec& mpirun) {
  static const std::string* const library = new std::string(WritePreloadLibrary());
  const char* set = std::getenv("LD_PRELOAD");
  const std::string users = set != nullptr ? set : "";
  mpirun.environment["LD_PRELOAD"] = absl::StrCat(users, " ", *library);
  // A user's program may have servers of its own, so the ranks do not inherit the library.
  mpirun.arguments.insert(mpirun.arguments.begin() + 1, {"-x", "LD_PRELOAD=" + users});
  // Only if the user has chosen UCX does it start, and then it listens on every device.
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

}  // namespace gradsync
