// The `gradsync` that pip puts on PATH. It turns into the real program, which lies in the package
// beside its libraries. No RPATH could lead there from here, since the way depends on the version
// of Python and on how pip was run, and an entry point would start Python first.

#include <glob.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <string>

namespace {

// Under the folder above `bin`: for --target, for an environment or --user, and for --home.
constexpr const char* kPackageFolders[] = {"", "lib*/python*/*-packages/", "lib*/python/"};

std::string EscapeForGlob(const std::string& text) {
  std::string escaped;
  for (const char character : text) {
    if (std::strchr("*?[\\", character) != nullptr) escaped += '\\';
    escaped += character;
  }
  return escaped;
}

// Returns an empty path if there is none. Other Pythons under the prefix may have other versions.
std::filesystem::path FindProgram(const std::filesystem::path& prefix) {
  std::filesystem::path program;
  for (const char* folder : kPackageFolders) {
    const std::string pattern =
        EscapeForGlob(prefix / "") + folder + "gradsync-" GRADSYNC_VERSION ".dist-info";
    glob_t found = {};
    if (glob(pattern.c_str(), 0, nullptr, &found) == 0) {
      program = std::filesystem::path(found.gl_pathv[0]).parent_path() / "gradsync/bin/gradsync";
    }
    globfree(&found);
    if (!program.empty()) break;
  }
  return program;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  std::error_code ignored;
  const std::filesystem::path prefix =
      std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
  const std::filesystem::path program = FindProgram(prefix);
  if (program.empty()) {
    std::fprintf(stderr,
                 "gradsync: cannot find its Python package under %s; link to this command instead "
                 "of copying it, or install the wheel again\n",
                 prefix.c_str());
    return 127;
  }
  execv(program.c_str(), argv);
  std::fprintf(stderr, "gradsync: cannot start %s: %s\n", program.c_str(), std::strerror(errno));
  return 127;
}
