#ifndef GRADSYNC_BASE_ENVIRONMENT_H_
#define GRADSYNC_BASE_ENVIRONMENT_H_

#include <map>
#include <optional>
#include <string>

namespace gradsync {

// Returns the variable's value, or an empty string if it is not set.
std::string EnvironmentVariable(const char* name);

// New values of environment variables, by name. A variable without a value is removed.
using EnvironmentChanges = std::map<std::string, std::optional<std::string>>;

// Applies `changes`, for libraries that read their settings only from the environment. Returns the
// changes that restore the previous values.
//
// Unlike setenv, it is safe while other threads read the environment: it points `environ` at a new
// list, and never changes or frees a list that a reader may hold.
EnvironmentChanges ChangeEnvironment(const EnvironmentChanges& changes);

}  // namespace gradsync

#endif  // GRADSYNC_BASE_ENVIRONMENT_H_
