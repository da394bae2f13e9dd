#ifndef GRADSYNC_CONTROL_STALL_H_
#define GRADSYNC_CONTROL_STALL_H_

#include <span>
#include <string>

#include "proto/control.pb.h"

namespace gradsync {

// A worker at which nothing has happened for a long time.
struct QuietWorker {
  std::string name;
  const v1::Quiet* quiet;
  bool in_init = false;
  bool left = false;
};

struct Stall {
  // All wait, and for nothing that is on its way. Otherwise someone may only be slow.
  bool is_deadlock = false;
  std::string cause;  // Who is missing, and for which key. Empty if nobody is.
};

// Takes all of a job's workers.
Stall ExplainStall(std::span<const QuietWorker> workers);

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_STALL_H_
