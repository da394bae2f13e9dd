#include "runtime/server.h"

#include <memory>

#include "absl/cleanup/cleanup.h"
#include "control/member.h"
#include "core/status_macros.h"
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
  member->SetPulse([&, welcome = member->welcome()] {
    v1::Pulse pulse;
    pulse.set_server(true);
    pulse.set_index(welcome.index());
    pulse.mutable_news()->set_host(HostName());
    pulse.mutable_news()->set_machine(MachineId());
    *pulse.mutable_shard() = (*shard)->TakeLoad();
    if (options.on_pulse) options.on_pulse(pulse, welcome.workers());
    return pulse;
  });
  const absl::Cleanup last_pulse = [&] { member->SetPulse(nullptr); };
  RETURN_IF_ERROR(member->Ready(ready).status());
  return member->WaitForEnd();
}

}  // namespace gradsync
