#include "cli/system.h"

#include "absl/strings/str_cat.h"

namespace gradsync {

// One write, so that the messages of several ranks do not interleave.
void Say(std::string_view message, std::ostream& err) {
  err << absl::StrCat("gradsync: ", message, "\n") << std::flush;
}

ExitStatus Complain(const absl::Status& error, std::ostream& err) {
  Say(error.message(), err);
  if (absl::IsInvalidArgument(error)) return kExitUsage;
  return absl::IsCancelled(error) ? kExitStopped : kExitFailed;
}

absl::Status Deliver(std::string_view text, std::ostream& out) {
  if (out << text << std::flush) return absl::OkStatus();
  return absl::UnavailableError("cannot write the result to standard output");
}

}  // namespace gradsync
