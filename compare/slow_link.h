#ifndef GRADSYNC_COMPARE_SLOW_LINK_H_
#define GRADSYNC_COMPARE_SLOW_LINK_H_

#include <optional>
#include <span>
#include <string>

#include "proto/report.pb.h"

namespace gradsync {

// Names the host, or else the pair of hosts, whose connections were both busy and far slower than
// the others'. A connection that only waits for such a link is idle, and so is not blamed. Nor is
// one whose ends were short of CPU time. It takes three hosts to tell a slow link from a slow
// network.
std::optional<std::string> FindSlowLink(std::span<const v1::RankResult> ranks);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_SLOW_LINK_H_
