#ifndef GRADSYNC_CLUSTER_FORWARDED_VARIABLES_H_
#define GRADSYNC_CLUSTER_FORWARDED_VARIABLES_H_

#include <map>
#include <string>

namespace gradsync {

// Returns those of a launcher's `variables` that its processes need on hosts reached by ssh: the
// launch's token, and the settings of the libraries that they use. Variables that describe the
// launcher's own machine are left out. Every name is one that a shell can export.
std::map<std::string, std::string> ForwardedVariables(
    const std::map<std::string, std::string>& variables);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_FORWARDED_VARIABLES_H_
