#ifndef GRADSYNC_CLUSTER_PROGRAMS_H_
#define GRADSYNC_CLUSTER_PROGRAMS_H_

#include <google/protobuf/message_lite.h>

#include <string>
#include <string_view>

namespace gradsync {

// The two programs, which lie side by side, at the same path on every host. The second adds the
// LibTorch workloads, and takes the same command line.
std::string ProgramPath();
std::string TorchProgramPath();

// A message as one word that survives shells and mpirun.
std::string ToWord(const google::protobuf::MessageLite& message);
[[nodiscard]] bool FromWord(std::string_view word, google::protobuf::MessageLite& message);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_PROGRAMS_H_
