#include "base/environment.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <deque>
#include <string_view>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "base/mutex.h"

namespace gradsync {
namespace {

// Every list and entry that ChangeEnvironment has published. They are never freed.
struct PublishedEnvironments {
  Mutex mutex;
  std::deque<std::string> entries ABSL_GUARDED_BY(mutex);
  std::deque<std::vector<char*>> lists ABSL_GUARDED_BY(mutex);
};

}  // namespace

std::string EnvironmentVariable(const char* name) {
  return std::string(absl::NullSafeStringView(std::getenv(name)));
}

EnvironmentChanges ChangeEnvironment(const EnvironmentChanges& changes) {
  static absl::NoDestructor<PublishedEnvironments> storage;
  PublishedEnvironments& published = *storage;
  MutexLock lock(published.mutex);
  EnvironmentChanges undo;
  for (const auto& [name, value] : changes) {
    const char* text = std::getenv(name.c_str());
    const auto before = text != nullptr ? std::optional<std::string>(text) : std::nullopt;
    if (before != value) undo[name] = before;
  }
  if (undo.empty()) return undo;

  std::vector<char*>& list = published.lists.emplace_back();
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!changes.contains(std::string(text.substr(0, text.find('='))))) list.push_back(*entry);
  }
  for (const auto& [name, value] : changes) {
    if (value)
      list.push_back(published.entries.emplace_back(absl::StrCat(name, "=", *value)).data());
  }
  list.push_back(nullptr);
  std::atomic_ref(environ).store(list.data());
  return undo;
}

}  // namespace gradsync
