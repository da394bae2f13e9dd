#ifndef GRADSYNC_CORE_ENVIRONMENT_H_
#define GRADSYNC_CORE_ENVIRONMENT_H_

#include <map>
#include <optional>
#include <string>

namespace gradsync {

// Environment variables by name. One without a value is to be removed.
using EnvironmentChanges = std::map<std::string, std::optional<std::string>>;

// For libraries that take their settings from the environment alone. Returns the changes that undo
// these.
//
// Unlike setenv, it is safe while other threads read the environment: it points `environ` at a new
// list, and never changes or frees a list that a reader may hold.
EnvironmentChanges ChangeEnvironment(const EnvironmentChanges& changes);

}  // namespace gradsync

#endif  // GRADSYNC_CORE_ENVIRONMENT_H_
