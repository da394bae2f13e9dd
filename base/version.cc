#include "base/version.h"

namespace gradsync {

std::string_view Version() { return GRADSYNC_VERSION; }

}  // namespace gradsync
