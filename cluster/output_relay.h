#ifndef GRADSYNC_CLUSTER_OUTPUT_RELAY_H_
#define GRADSYNC_CLUSTER_OUTPUT_RELAY_H_

#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace gradsync {

// Marks each line that one rank of the user's program prints with that rank. It holds a Python
// traceback back for a while: if the program then fails, the job's error carries it, so that the
// user reads one, and not one for each rank. A state machine without threads or clocks.
class OutputRelay {
 public:
  explicit OutputRelay(int rank);

  // Whether a relay wrote this line.
  static bool IsRelayed(std::string_view line);

  // Takes what has been printed since the last call, if anything, and gives the lines to pass on.
  std::string Feed(std::string_view output, absl::Time now);

  // For a program that has failed: returns the held traceback's exception, and on further lines the
  // whole traceback. Empty if none is held.
  std::string TakeTraceback();

  // For a program that a signal killed, whose tracebacks therefore did not end it. Forgets those
  // that are held, but keeps the lines between and after them.
  void DropTracebacks();

  // Gives all that is left.
  std::string Finish();

 private:
  std::string Marked(std::string_view lines) const;

  const std::string mark_;
  const std::string pytorch_mark_;  // torch.distributed's own mark, which `mark_` replaces.
  std::string line_;                // The line that has not ended yet.
  std::string held_;                // The traceback that is being held back.
  absl::Time held_since_;
};

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_OUTPUT_RELAY_H_
