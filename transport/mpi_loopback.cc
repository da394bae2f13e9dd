#include "transport/mpi_loopback.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "transport/bind_on_loopback.h"

namespace gradsync {
namespace {

template <typename T>
T* AtAddress(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Returns the GOT entries through which `library` calls the function `name`.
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
template <typename Function>
int RedirectImport(const dl_phdr_info& library, std::string_view name, Function* replacement) {
  const uintptr_t page_bytes = sysconf(_SC_PAGESIZE);
  for (const uintptr_t slot : ImportSlots(library, name)) {
    const uintptr_t page = slot - slot % page_bytes;
    // The dynamic linker protects the pages of this segment, other than a partial last one.
    const auto protects_page = [&](const ElfW(Phdr) & segment) {
      const uintptr_t start = library.dlpi_addr + segment.p_vaddr;
      return segment.p_type == PT_GNU_RELRO && slot >= start &&
             page + page_bytes <= start + segment.p_memsz;
    };
    const bool read_only =
        std::ranges::any_of(std::span(library.dlpi_phdr, library.dlpi_phnum), protects_page);
    if (mprotect(AtAddress<void>(page), page_bytes, PROT_READ | PROT_WRITE) != 0) return errno;
    *AtAddress<Function*>(slot) = replacement;
    if (read_only) mprotect(AtAddress<void>(page), page_bytes, PROT_READ);
  }
  return 0;
}

// Calls RedirectImport on each loaded library whose path holds `path_part`.
template <typename Function>
int RedirectImportIn(std::string_view path_part, std::string_view name, Function* replacement) {
  auto visit = [&](const dl_phdr_info& library) {
    if (!absl::StrContains(library.dlpi_name, path_part)) return 0;
    return RedirectImport(library, name, replacement);
  };
  return dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) {
        return (*static_cast<decltype(visit)*>(data))(*library);
      },
      &visit);
}

// Open MPI 4 has its TCP transport in a plug-in, which it opens and uses within MPI_Init.
void* OpenPlugInOnLoopback(const char* file, int flags) {
  constexpr std::string_view kTcpPlugIn = "/mca_btl_tcp.";
  void* const handle = dlopen(file, flags);
  if (handle == nullptr || file == nullptr || !absl::StrContains(file, kTcpPlugIn)) return handle;
  if (RedirectImportIn(kTcpPlugIn, "bind", &BindOnLoopback) == 0) return handle;
  dlclose(handle);
  return nullptr;
}

}  // namespace

absl::Status KeepMpiOnLoopback() {
  constexpr std::string_view kOpal = "/libopen-pal";
  int error = RedirectImportIn(kOpal, "bind", &BindOnLoopback);
  if (error == 0) error = RedirectImportIn(kOpal, "dlopen", &OpenPlugInOnLoopback);
  return absl::ErrnoToStatus(error, "cannot keep MPI's listeners on loopback");
}

}  // namespace gradsync
