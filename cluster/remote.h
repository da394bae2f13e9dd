#ifndef GRADSYNC_CLUSTER_REMOTE_H_
#define GRADSYNC_CLUSTER_REMOTE_H_

#include <string>
#include <string_view>
#include <vector>

namespace gradsync {

bool IsThisHost(std::string_view host);

// One word that a POSIX shell reads back as `word`.
std::string ShellQuote(std::string_view word);

// The one way to run something on a host: the arguments that, run here, run `arguments` there.
// Another host is reached by ssh, or by the words of GRADSYNC_SSH in its place.
std::vector<std::string> OnHost(const std::string& host, std::vector<std::string> arguments);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_REMOTE_H_
