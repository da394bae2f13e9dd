#ifndef GRADSYNC_BASE_VERSION_H_
#define GRADSYNC_BASE_VERSION_H_

#include <string_view>

namespace gradsync {

// This release, such as "0.1.0".
std::string_view Version();

}  // namespace gradsync

#endif  // GRADSYNC_BASE_VERSION_H_
