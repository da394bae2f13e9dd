#ifndef GRADSYNC_BASE_SHELL_H_
#define GRADSYNC_BASE_SHELL_H_

#include <string>
#include <vector>

namespace gradsync {

// Quotes and joins `words`, so that a POSIX shell reads back exactly those words.
std::string ShellLine(const std::vector<std::string>& words);

}  // namespace gradsync

#endif  // GRADSYNC_BASE_SHELL_H_
