#ifndef GRADSYNC_CLUSTER_REMOTE_H_
#define GRADSYNC_CLUSTER_REMOTE_H_

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

namespace gradsync {

bool IsThisHost(std::string_view host);

// What a POSIX shell reads back as these words.
std::string ShellLine(const std::vector<std::string>& words);

// The one way to run something on a host: the arguments that, run here, run `arguments` there.
// With a `lab_keeper` the host is one of that lab's. Otherwise another host is reached by ssh, or
// by the words of GRADSYNC_SSH in its place.
std::vector<std::string> OnHost(const std::string& host, std::vector<std::string> arguments,
                                pid_t lab_keeper = 0);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_REMOTE_H_
