#ifndef GRADSYNC_BASE_TEXT_FILE_H_
#define GRADSYNC_BASE_TEXT_FILE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace gradsync {

// Reads a text file with any system's line ends, and returns it as UTF-8 with LF and no byte-order
// mark. The file is UTF-8, or UTF-16 with a byte-order mark. A file that is missing, a folder,
// binary, in another encoding or over 16 MiB gives InvalidArgument, naming the path.
absl::StatusOr<std::string> ReadTextFile(const std::string& path);

// Returns the value on the first "key: value" line of a file in /proc, or nothing if it has none.
std::string ReadProcField(const std::string& path, std::string_view key);

}  // namespace gradsync

#endif  // GRADSYNC_BASE_TEXT_FILE_H_
