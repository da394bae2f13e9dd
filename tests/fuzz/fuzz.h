#ifndef GRADSYNC_TESTS_FUZZ_FUZZ_H_
#define GRADSYNC_TESTS_FUZZ_FUZZ_H_

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <source_location>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace gradsync {

// A fuzzer's bytes, taken from the front as choices and as text. Past their end come zeros and
// empty text, so that every input is a valid one.
class Input {
 public:
  explicit Input(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }

  std::string_view Take(size_t most) {
    const std::string_view taken = rest_.substr(0, most);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view Rest() { return Take(rest_.size()); }

  // Little-endian.
  uint64_t Number(int bytes) {
    uint64_t number = 0;
    std::ranges::copy(Take(bytes), reinterpret_cast<char*>(&number));
    return number;
  }

  // From 0 to `count` - 1, out of one byte.
  int Choose(int count) { return Number(1) % count; }

 private:
  std::string_view rest_;
};

// Each NAME_fuzz.cc defines one target, in a namespace of its own. A target aborts, or a sanitizer
// does, when it has found a fault.
class FuzzTarget {
 public:
  using Function = void (*)(Input);

  FuzzTarget(std::string_view name, Function function) { All()[name] = function; }

  // The targets that are linked into this program, by name.
  static std::map<std::string_view, Function>& All();
};

void Require(bool holds, std::source_location where = std::source_location::current());

// Requires of a failure that it is a refusal of bad input, which names `path`.
bool Accepted(const absl::Status& status, std::string_view path,
              std::source_location where = std::source_location::current());

// An empty folder, which is removed with this object.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  const std::filesystem::path& path() const { return path_; }

  // Creates or replaces a file, and gives its path.
  std::string Write(const std::filesystem::path& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

}  // namespace gradsync

#endif  // GRADSYNC_TESTS_FUZZ_FUZZ_H_
