#ifndef GRADSYNC_CLI_FIRST_ANSWER_H_
#define GRADSYNC_CLI_FIRST_ANSWER_H_

#include "cli/flags.h"
#include "cli/system.h"

// One machine has no network, so timing both modes on it cannot say which scales better. When the
// user has not said what to compare, `compare` therefore trains briefly in both modes, and takes
// its verdicts from a prediction of a typical GPU cluster. A program without the built-in models
// replays that cluster's profile instead of training.

namespace gradsync {

// Whether this is a `compare` on one machine whose flags only say what to do with its output.
bool AsksForFirstAnswer(const Request& request);

ExitStatus RunFirstAnswer(const Request& request, const System& system);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_FIRST_ANSWER_H_
