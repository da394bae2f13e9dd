#ifndef GRADSYNC_TESTS_STATUS_MATCHERS_H_
#define GRADSYNC_TESTS_STATUS_MATCHERS_H_

#include <gmock/gmock.h>

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define ASSERT_OK(status) ASSERT_EQ((status), absl::OkStatus())
#define EXPECT_OK(status) EXPECT_EQ((status), absl::OkStatus())

namespace gradsync {

// Matches an absl::Status that is an error whose message holds `text`.
MATCHER_P(FailsWith, text, std::string("is an error that says '") + text + "'") {
  return !arg.ok() && arg.message().find(text) != std::string::npos;
}

}  // namespace gradsync

#endif  // GRADSYNC_TESTS_STATUS_MATCHERS_H_
