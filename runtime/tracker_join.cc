#include "runtime/tracker_join.h"

#include <netinet/in.h>
#include <sys/resource.h>

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "allreduce/allreduce_backend.h"
#include "base/address.h"
#include "base/clock.h"
#include "base/enum_names.h"
#include "base/interfaces.h"
#include "base/status_macros.h"
#include "control/access.h"
#include "control/coordinator.h"
#include "control/member.h"
#include "control/tracker/client.h"
#include "control/tracker/neighbours.h"
#include "runtime/option_checks.h"
#include "runtime/option_names.h"
#include "runtime/rank_placement.h"
#include "transport/tcp_messenger.h"

namespace gradsync {
namespace {

absl::Status CheckFitForTracker(const Options& options) {
  const auto refuse = [](std::string_view what) {
    return InvalidArgument(
        "a job that joins through a tracker allreduces along its tree, so it cannot have ", what);
  };
  if (options.mode != Mode::kAllreduce) return refuse("mode ps");
  if (options.servers != 0) return refuse("servers");
  if (options.server_optimizer) return refuse("a server_optimizer");
  if (!options.coordinator.empty()) return refuse("a coordinator");
  if (options.algorithm != Algorithm::kAuto && options.algorithm != Algorithm::kTree) {
    return refuse(absl::StrCat("algorithm ", NameOf(options.algorithm)));
  }
  return CheckOptions(options);
}

absl::StatusOr<Address> TrackerOf(const Options& options) {
  ASSIGN_OR_RETURN(Address tracker, ParseAddress(options.tracker));
  if (tracker.port != 0) return tracker;
  return InvalidArgument("'", options.tracker, "' is not a tracker's address: it needs a TCP port");
}

absl::StatusOr<RankPlacement> PlacementOf(const Options& options) {
  ASSIGN_OR_RETURN(const std::optional<RankPlacement> detected, DetectRankPlacement());
  // A job of one would look like success to each of the processes that were meant to meet.
  if (!detected && !(options.rank && options.workers)) {
    return InvalidArgument(
        "a process that joins through a tracker needs its rank and the number of workers: set both "
        "options, or RANK and WORLD_SIZE");
  }
  ASSIGN_OR_RETURN(const RankPlacement placement,
                   Overridden(detected.value_or(RankPlacement{}), options));
  if (placement.workers <= kMostTrackedWorkers) return placement;
  return InvalidArgument(absl::StrFormat("%d workers are over a tracker's limit of %d",
                                         placement.workers, kMostTrackedWorkers));
}

// Returns 0 if no interface is chosen, so that the routing table picks the address.
absl::StatusOr<uint32_t> OwnIp(const Options& options) {
  if (options.interface.empty()) return 0;
  ASSIGN_OR_RETURN(const Interface interface, FindInterface(options.interface));
  ASSIGN_OR_RETURN(const Endpoint own, Resolve(interface.address, 0));
  return own.ip;
}

// A rank's connections to the rest of its job.
struct TreeConnections {
  std::shared_ptr<Member> member;
  int parent = Route::kNobody;
  std::map<int, Socket> neighbours;  // The parent and the children, by rank.
};

// The coordinator holds a connection to every rank, and a large job would exceed the usual soft
// limit of 1,024 descriptors.
void MakeRoomForConnections(rlim_t connections) {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= 2 * connections) return;
  limit.rlim_cur = std::min(limit.rlim_max, limit.rlim_cur + connections);
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Starts the coordinator where the root listens for its children, or on loopback if it has none.
// Its token is always new: the user's token and TLS do not apply to a tracker's job.
absl::StatusOr<Invitation> StartCoordinator(const NodeClaim& root, const TreePlace& place,
                                            MemberOptions& member) {
  MakeRoomForConnections(root.total);
  Invitation invitation{{place.children > 0 ? place.listener.local().ip : INADDR_LOOPBACK},
                        NewToken(),
                        ProcessName("worker", *member.index, HostName(), VisiblePid())};
  const JobShape shape{.workers = static_cast<int>(root.total), .timeout = member.timeout};
  ASSIGN_OR_RETURN(member.hosted, Coordinator::Start({invitation.coordinator.host()}, shape,
                                                     /*on_report=*/nullptr, {invitation.token}));
  invitation.coordinator.port = member.hosted->address().port;
  return invitation;
}

// A rank joins the coordinator before it accepts its children, so that if a child never connects,
// it can tell the other ranks why.
absl::StatusOr<TreeConnections> ConnectTree(const NodeClaim& own, const TreePlace& place,
                                            uint32_t own_ip, absl::Duration timeout) {
  const absl::Time deadline = Now() + timeout;
  TreeConnections tree;
  MemberOptions member{.timeout = timeout, .index = static_cast<int>(own.node)};
  Invitation invitation;
  if (place.parent) {
    ASSIGN_OR_RETURN(ParentConnection parent,
                     ConnectToParent(own, *place.parent, own_ip, deadline));
    tree.parent = parent.rank;
    tree.neighbours[parent.rank] = std::move(parent.socket);
    invitation = std::move(parent.invitation);
  } else {
    ASSIGN_OR_RETURN(invitation, StartCoordinator(own, place, member));
  }
  const Endpoint coordinator = invitation.coordinator;
  member.coordinator = {coordinator.ip != 0 ? coordinator.host() : std::string(kLoopback),
                        coordinator.port};
  member.access.token = invitation.token;
  member.hosting_worker = invitation.root_name;
  ASSIGN_OR_RETURN(tree.member, Member::Join(member));

  absl::StatusOr<std::map<int, Socket>> children =
      AcceptChildren(own, place, invitation, deadline, [&] { return tree.member->health(); });
  if (!children.ok()) {
    tree.member->Fail(children.status());
    return tree.member->WaitForEnd();
  }
  tree.neighbours.merge(*children);
  return tree;
}

// Children are summed in order of rank, not of connection, so that every run gives the same bits.
Route RouteAlong(const TreeConnections& tree) {
  Route route;
  route.partial_to = route.result_from = tree.parent;
  for (const auto& [rank, socket] : tree.neighbours) {
    if (rank != tree.parent) route.partials_from.push_back(rank);
  }
  route.result_to = route.partials_from;
  return route;
}

std::unique_ptr<Backend> MakeTreeBackend(Options options, const RankPlacement& placement,
                                         TreeConnections& tree) {
  if (placement.workers == 1) return std::make_unique<SoloBackend>();
  options.algorithm = Algorithm::kTree;
  Route route = RouteAlong(tree);
  return MakeAllreduceBackend(options, {.rank = placement.rank,
                                        .topology = Topology(placement.workers),
                                        .thread = std::make_shared<ProgressThread>(),
                                        .messenger = MakeTcpMessenger(std::move(tree.neighbours)),
                                        .fixed_tree = std::move(route)});
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> JoinThroughTracker(const Options& options,
                                                           std::function<int()> choose_gpu) {
  RETURN_IF_ERROR(CheckFitForTracker(options));
  ASSIGN_OR_RETURN(const Address tracker, TrackerOf(options));
  ASSIGN_OR_RETURN(const RankPlacement placement, PlacementOf(options));
  ASSIGN_OR_RETURN(const uint32_t own_ip, OwnIp(options));

  const NodeClaim claim{options.job_id, static_cast<uint64_t>(placement.workers),
                        static_cast<uint64_t>(placement.rank)};
  ASSIGN_OR_RETURN(TreePlace place, AskTracker(tracker, claim, own_ip, options.timeout));
  ASSIGN_OR_RETURN(TreeConnections tree, ConnectTree(claim, place, own_ip, options.timeout));
  place.listener = {};  // Closes it.
  std::vector<std::string> claims = ClaimsOf(options, placement.workers);
  claims.push_back(absl::StrCat("timeout ", absl::FormatDuration(options.timeout)));
  RETURN_IF_ERROR(tree.member->Agree(claims));
  if (!choose_gpu) choose_gpu = GpuChoiceOf(options, placement);
  return std::make_unique<Engine>(placement.rank, placement.workers,
                                  MakeTreeBackend(options, placement, tree), tree.member,
                                  choose_gpu);
}

}  // namespace gradsync
