#include "tests/fuzz/fuzz.h"

#include <cstdlib>
#include <fstream>
#include <iostream>

#include "absl/strings/match.h"

namespace gradsync {

namespace fs = std::filesystem;

std::map<std::string_view, FuzzTarget::Function>& FuzzTarget::All() {
  static std::map<std::string_view, Function> targets;
  return targets;
}

void Require(bool holds, std::source_location where) {
  if (holds) return;
  std::cerr << where.file_name() << ":" << where.line() << ": this does not hold\n";
  std::abort();
}

bool Accepted(const absl::Status& status, std::string_view path, std::source_location where) {
  if (status.ok()) return true;
  const bool proper = absl::IsInvalidArgument(status) && absl::StrContains(status.message(), path);
  if (!proper) std::cerr << status << "\n";
  Require(proper, where);
  return false;
}

Scratch::Scratch() {
  std::string pattern = fs::temp_directory_path() / "gradsync-fuzz-XXXXXX";
  Require(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

Scratch::~Scratch() { fs::remove_all(path_); }

std::string Scratch::Write(const fs::path& name, std::string_view bytes) const {
  const fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  Require((std::ofstream(file, std::ios::binary) << bytes << std::flush).good());
  return file;
}

}  // namespace gradsync
