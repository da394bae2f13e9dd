#ifndef GRADSYNC_JOB_INVALID_ARGUMENT_H_
#define GRADSYNC_JOB_INVALID_ARGUMENT_H_

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace gradsync {

// The error for something that the user must mend. Its message is the concatenation of `parts`.
absl::Status InvalidArgument(const auto&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

}  // namespace gradsync

#endif  // GRADSYNC_JOB_INVALID_ARGUMENT_H_
