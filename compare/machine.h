#ifndef GRADSYNC_COMPARE_MACHINE_H_
#define GRADSYNC_COMPARE_MACHINE_H_

#include <cstdint>

#include "proto/result.pb.h"

namespace gradsync {

// This program's libraries and this machine's processor. Only ranks know the framework.
v1::Environment DescribeEnvironment();

// What new processes can use here, within a container's limit.
int64_t AvailableMemoryBytes();

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_MACHINE_H_
