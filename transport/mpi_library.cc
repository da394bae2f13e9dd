#include "transport/mpi_library.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <span>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "transport/bind_on_loopback.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;

// The folder above the `lib` of the first loaded library whose path holds `name`; empty if none.
fs::path PrefixOfLibrary(std::string_view name) {
  std::pair<std::string_view, fs::path> search = {name, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) {
        auto& [wanted, path] = *static_cast<decltype(search)*>(data);
        if (!absl::StrContains(library->dlpi_name, wanted)) return 0;
        path = library->dlpi_name;
        return 1;
      },
      &search);
  std::error_code ignored;
  return fs::canonical(search.second, ignored).parent_path().parent_path();
}

bool IsWithin(const fs::path& path, const fs::path& folder) {
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  return !error && std::ranges::mismatch(folder, real).in1 == folder.end();
}

template <typename T>
T* AtAddress(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Where the dynamic linker keeps the address that `library` calls for the function `name`.
std::vector<uintptr_t> ImportSlots(const dl_phdr_info& library, std::string_view name) {
  std::map<int64_t, uintptr_t> tags;
  for (const ElfW(Phdr) & segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
    if (segment.p_type != PT_DYNAMIC) continue;
    const auto* entry = AtAddress<const ElfW(Dyn)>(library.dlpi_addr + segment.p_vaddr);
    // glibc has already added the library's base to the addresses among these.
    for (; entry->d_tag != DT_NULL; ++entry) tags[entry->d_tag] = entry->d_un.d_val;
  }
  const auto* symbols = AtAddress<const ElfW(Sym)>(tags[DT_SYMTAB]);
  const auto* names = AtAddress<const char>(tags[DT_STRTAB]);
  std::vector<uintptr_t> slots;
  for (const auto& [table, bytes] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
    const std::span relocations(AtAddress<const ElfW(Rela)>(tags[table]),
                                tags[bytes] / sizeof(ElfW(Rela)));
    for (const ElfW(Rela) & relocation : relocations) {
      if (names + symbols[ELF64_R_SYM(relocation.r_info)].st_name != name) continue;
      slots.push_back(library.dlpi_addr + relocation.r_offset);
    }
  }
  return slots;
}

// Returns 0, or an errno.
int RedirectBind(dl_phdr_info* library, size_t /*size*/, void* /*data*/) {
  if (!absl::StrContains(library->dlpi_name, "/libopen-pal.")) return 0;
  const uintptr_t page_bytes = sysconf(_SC_PAGESIZE);
  for (const uintptr_t slot : ImportSlots(*library, "bind")) {
    const uintptr_t page = slot - slot % page_bytes;
    // The dynamic linker protects the pages of this segment, other than a partial last one.
    const auto protects_page = [&](const ElfW(Phdr) & segment) {
      const uintptr_t start = library->dlpi_addr + segment.p_vaddr;
      return segment.p_type == PT_GNU_RELRO && slot >= start &&
             page + page_bytes <= start + segment.p_memsz;
    };
    const bool read_only =
        std::ranges::any_of(std::span(library->dlpi_phdr, library->dlpi_phnum), protects_page);
    if (mprotect(AtAddress<void>(page), page_bytes, PROT_READ | PROT_WRITE) != 0) return errno;
    *AtAddress<decltype(&BindOnLoopback)>(slot) = &BindOnLoopback;
    if (read_only) mprotect(AtAddress<void>(page), page_bytes, PROT_READ);
  }
  return 0;
}

}  // namespace

// A wheel may be installed beside another copy of the library than the one that it was built with.
std::string MpirunPath() {
  const fs::path prefix = PrefixOfLibrary("/libmpi.so");
  const fs::path beside = prefix / "bin/mpirun";
  return !prefix.empty() && access(beside.c_str(), X_OK) == 0 ? beside.string() : GRADSYNC_MPIRUN;
}

std::vector<std::string> VariablesOfAnotherMpi() {
  constexpr auto kProjects = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"OPAL_", "/libmpi.so"}, {"PRTE_", "/libmpi.so"}, {"PMIX_", "/libpmix.so"}});
  constexpr std::array kFolders = {"PREFIX",  "EXEC_PREFIX", "INSTALL_PREFIX", "DESTDIR",
                                   "BINDIR",  "LIBDIR",      "LIBEXECDIR",     "PKGLIBDIR",
                                   "DATADIR", "DATAROOTDIR", "PKGDATADIR",     "SYSCONFDIR"};
  std::vector<std::string> names;
  for (const auto& [project, library] : kProjects) {
    const fs::path prefix = PrefixOfLibrary(library);
    for (const char* folder : kFolders) {
      std::string name = absl::StrCat(project, folder);
      const char* value = std::getenv(name.c_str());
      if (value == nullptr) continue;
      // An installation that was moved needs the variables that say where to.
      std::error_code ignored;
      const bool is_ours = name.ends_with("PREFIX") ? fs::equivalent(value, prefix, ignored)
                                                    : IsWithin(value, prefix);
      if (!is_ours) names.push_back(std::move(name));
    }
  }
  return names;
}

absl::Status KeepMpiOnLoopback() {
  const int error = dl_iterate_phdr(RedirectBind, nullptr);
  return absl::ErrnoToStatus(error, "cannot keep MPI's listeners on loopback");
}

}  // namespace gradsync
