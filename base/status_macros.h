#ifndef GRADSYNC_BASE_STATUS_MACROS_H_
#define GRADSYNC_BASE_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace gradsync {

// The error for something that the user must mend. Its message is the concatenation of `parts`.
absl::Status InvalidArgument(const auto&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

}  // namespace gradsync

// Abseil provides these macros only since 2026-05, and LibTorch's CUDA builds need an older Abseil.

#define RETURN_IF_ERROR(expression)                                           \
  do {                                                                        \
    if (absl::Status returned_status = (expression); !returned_status.ok()) { \
      return returned_status;                                                 \
    }                                                                         \
  } while (false)

#define ASSIGN_OR_RETURN(target, expression) \
  GRADSYNC_ASSIGN_OR_RETURN(GRADSYNC_CONCAT(status_or_, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define GRADSYNC_ASSIGN_OR_RETURN(holder, target, expression) \
  auto holder = (expression);                                 \
  if (!holder.ok()) return std::move(holder).status();        \
  target = *std::move(holder)
// NOLINTEND(bugprone-macro-parentheses)

#define GRADSYNC_CONCAT(a, b) GRADSYNC_CONCAT_EXPANDED(a, b)
#define GRADSYNC_CONCAT_EXPANDED(a, b) a##b

#endif  // GRADSYNC_BASE_STATUS_MACROS_H_
