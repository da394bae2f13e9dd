#ifndef GRADSYNC_PS_REMOTE_LANE_H_
#define GRADSYNC_PS_REMOTE_LANE_H_

#include <cstdint>
#include <memory>
#include <string>

#include "ps/lane.h"
#include "ps/shard.h"

namespace gradsync {

// A lane over a gRPC stream to `target`, which errors call `name`.
std::unique_ptr<Lane> MakeRemoteLane(const std::string& target, std::string name, int rank,
                                     SumOrder order, int64_t window_bytes,
                                     Backend::Listener& listener);

}  // namespace gradsync

#endif  // GRADSYNC_PS_REMOTE_LANE_H_
