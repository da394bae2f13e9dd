#include "runtime/server.h"

#include <memory>

#include "absl/cleanup/cleanup.h"
#include "base/status_macros.h"
#include "control/member.h"
#include "runtime/shard_address.h"

namespace gradsync {

absl::Status RunServer(const ServerOptions& options) {
  ConfigureGrpcForChunks();
  ASSIGN_OR_RETURN(const Address coordinator, ParseAddress(options.coordinator));
  ASSIGN_OR_RETURN(const Access access, Access::FromEnvironment());
  ShardPlace place{coordinator, options.interface};
  if (!options.listen.empty()) {
    ASSIGN_OR_RETURN(place.listen, ParseAddress(options.listen));
  }
  // A server with an index was started by a launcher, whose coordinator is listening or dead.
  ASSIGN_OR_RETURN(const std::shared_ptr<Member> member,
                   Member::Join({.coordinator = coordinator,
                                 .access = access,
                                 .await_coordinator = !options.index.has_value(),
                                 .timeout = options.timeout,
                                 .server = true,
                                 .index = options.index}));
  if (options.on_join) options.on_join();
  v1::Ready ready;
  const absl::StatusOr<std::unique_ptr<ShardServer>> shard =
      StartShard(member->welcome().workers(), place, access, *ready.mutable_shard());
  if (!shard.ok()) {
    member->Fail(shard.status());
    return member->WaitForEnd();
  }
  member->SetHeartbeatSource([&, welcome = member->welcome()] {
    v1::Heartbeat heartbeat;
    heartbeat.set_server(true);
    heartbeat.set_index(welcome.index());
    heartbeat.mutable_recent()->set_host(HostName());
    heartbeat.mutable_recent()->set_machine(MachineId());
    *heartbeat.mutable_shard() = (*shard)->TakeLoad();
    if (options.on_heartbeat) options.on_heartbeat(heartbeat, welcome.workers());
    return heartbeat;
  });
  const absl::Cleanup last_heartbeat = [&] { member->SetHeartbeatSource(nullptr); };
  RETURN_IF_ERROR(member->Ready(ready).status());
  return member->WaitForEnd();
}

}  // namespace gradsync
