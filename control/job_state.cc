#include "control/job_state.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "control/stall.h"
#include "control/stop_signals.h"
#include "core/version.h"

namespace gradsync {
namespace {

constexpr absl::Duration kWaitForExitReport = absl::Milliseconds(500);
constexpr absl::Duration kWaitForDeath = absl::Seconds(1);
// Loading a program can take longer than a short timeout for silence.
constexpr absl::Duration kShortestTimeToJoin = absl::Seconds(10);

}  // namespace

v1::WireStatus ToProto(const absl::Status& status) {
  v1::WireStatus proto;
  proto.set_code(static_cast<int>(status.code()));
  proto.set_message(status.message());
  return proto;
}

absl::Status FromProto(const v1::WireStatus& status) {
  return {static_cast<absl::StatusCode>(status.code()), status.message()};
}

absl::Duration HeartbeatPeriod(absl::Duration timeout) {
  return std::min(timeout / 4, absl::Seconds(1));
}

JobState::JobState(JobShape shape, Output& output)
    : shape_(std::move(shape)), output_(output), members_(shape_.workers + shape_.servers) {}

bool JobState::Receive(Connection from, const v1::ToCoordinator& message) {
  const auto peer = peers_.find(from);
  if (peer == peers_.end()) {
    if (!message.has_hello()) return false;
    const absl::Status admitted = Admit(from, message.hello());
    if (!admitted.ok()) output_.Refuse(from, admitted);
    return admitted.ok();
  }
  const int index = peer->second.member;
  Member& member = members_[index];
  if (message.has_stop_signal()) NoteStopSignal(index, message.stop_signal());
  if (peer->second.supervisor) {
    member.supervisor_silence = absl::ZeroDuration();
    if (message.has_trouble() && !member.joined) {
      End(absl::DeadlineExceededError(
          absl::StrCat(NameOf(index), " ", message.trouble().status().message())));
    }
    if (!message.has_exit()) return true;
    member.exit = message.exit();
    NoteDeath(index);
    // Peers that merely lose a connection exit; they are not killed.
    if (member.exit->signal() != 0) End(DeathOf(index));
    return true;
  }

  member.silence = absl::ZeroDuration();
  if (outcome_) return true;
  const bool worker = index < shape_.workers;
  // Each of these changes who waits for what.
  if (message.has_quiet() || message.has_active() || message.has_claims() ||
      message.has_prepare_to_leave() || message.has_leave()) {
    all_quiet_for_ = absl::ZeroDuration();
    stall_explained_ = false;
  }
  if (message.has_claims() && worker) {
    member.claims = message.claims();
    SettleClaims();
  } else if (message.has_ready()) {
    member.ready = message.ready();
    SendRosters();
  } else if (message.has_prepare_to_leave() && worker) {
    PrepareToLeave(index, message.prepare_to_leave().operations());
  } else if (message.has_leave() && worker) {
    Leave(index, message.leave().operations());
  } else if (message.has_can_stop() && worker) {
    can_stop_ = !shape_.measures;
  } else if (message.report().result().stopped()) {
    // A script catches signals itself, and its ranks agree on the stop among themselves.
    stopping_ = true;
  } else if (message.has_quiet()) {
    member.quiet = message.quiet();
  } else if (message.has_active()) {
    member.quiet.reset();
  } else if (message.has_unreachable()) {
    NoteUnreachable(index, message.unreachable());
  } else if (message.has_trouble()) {
    const absl::Status status = FromProto(message.trouble().status());
    const absl::Status named(status.ok() ? absl::StatusCode::kUnknown : status.code(),
                             absl::StrCat(NameOf(index), " failed: ", status.message()));
    if (message.trouble().maybe_echo()) {
      first_echo_.Update(named);
      BlameSoon(kWaitForDeath);
    } else if (!first_death_) {
      End(named);
    }
  }
  return true;
}

void JobState::Closed(Connection connection) {
  const auto peer = peers_.extract(connection);
  if (peer.empty()) return;
  Member& member = members_[peer.mapped().member];
  if (peer.mapped().supervisor) {
    member.supervisor_lost = true;
  } else {
    member.connection.reset();
  }
  NoteDeath(peer.mapped().member);
}

void JobState::Advance(absl::Duration elapsed) {
  age_ += elapsed;
  since_heartbeat_ += elapsed;
  until_blame_ -= elapsed;
  if (since_heartbeat_ >= HeartbeatPeriod(shape_.timeout)) {
    since_heartbeat_ = absl::ZeroDuration();
    for (const auto& [connection, peer] : peers_) output_.Send(connection, {});
  }
  if (outcome_) return;
  if (until_blame_ <= absl::ZeroDuration()) {
    return End(first_death_ ? DeathOf(*first_death_) : first_echo_);
  }
  for (int index = 0; Member& member : members_) {
    if (member.connection) member.silence += elapsed;
    if (member.silence > shape_.timeout) {
      return End(absl::DeadlineExceededError(absl::StrCat(NameOf(index), " has been silent for ",
                                                          absl::FormatDuration(shape_.timeout),
                                                          ": it is frozen or cut off")));
    }
    // A host that is cut off is named by its member.
    const bool is_late = shape_.programs && member.hello && !member.joined;
    if ((member.connection || is_late) && shape_.supervised) member.supervisor_silence += elapsed;
    if (member.supervisor_silence > shape_.timeout + HeartbeatPeriod(shape_.timeout) + elapsed) {
      return End(absl::DeadlineExceededError(
          absl::StrCat("the parent of ", NameOf(index), " has been silent for ",
                       absl::FormatDuration(shape_.timeout), ": it is frozen")));
    }
    ++index;
  }
  if (const absl::Status absent = FindAbsentees(); !absent.ok()) return End(absent);
  WatchForStall(elapsed);
}

bool JobState::Stop(const absl::Status& cause) {
  if (!can_stop_) {
    End(cause);
    return false;
  }
  // A program that finished its steps and has left the job polls no more.
  if (outcome_ && outcome_->ok()) return stopping_;
  if (!std::exchange(stopping_, true)) {
    v1::FromCoordinator request;
    request.set_stop(true);
    SendToWorkers(request);
  }
  return true;
}

std::optional<absl::Status> JobState::WorkerExits() const {
  std::optional<absl::Status> status = absl::OkStatus();
  for (int rank = 0; rank < shape_.workers; ++rank) {
    const std::optional<v1::Exit>& exit = members_[rank].exit;
    if (exit && IsStopSignal(exit->signal())) {
      // The signal that stopped a script may also have killed the shell that started it.
      if (stopping_) continue;
      return absl::CancelledError(DeathOf(rank).message());
    }
    if (exit ? exit->code() != 0 || exit->signal() != 0 : members_[rank].supervisor_lost)
      return DeathOf(rank);
    if (!exit) status.reset();
  }
  return status;
}

int JobState::members_connected() const {
  return std::ranges::count_if(members_, [](const Member& m) { return m.connection.has_value(); });
}

std::vector<v1::Exit> JobState::ServerExits() const {
  std::vector<v1::Exit> exits;
  for (const Member& server : std::span(members_).subspan(shape_.workers)) {
    if (server.exit) exits.push_back(*server.exit);
  }
  return exits;
}

absl::Status JobState::Admit(Connection from, const v1::Hello& hello) {
  if (outcome_)
    return outcome_->ok() ? absl::FailedPreconditionError("the job is over") : *outcome_;
  // Workers compare their versions with their options, so that all of them hear of a difference.
  if (hello.version() != Version() && (hello.server() || hello.supervisor())) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "this is gradsync %s, but the coordinator is gradsync %s", hello.version(), Version()));
  }
  const int first = hello.server() ? shape_.workers : 0;
  const int count = hello.server() ? shape_.servers : shape_.workers;
  int index = hello.index();
  while (!hello.has_index() && index < count && members_[first + index].joined) ++index;
  if (index < 0 || index >= count) {
    const char* role = hello.server() ? "dedicated server" : "worker";
    return absl::FailedPreconditionError(
        absl::StrFormat("the job has no place for %s %d: it has %d in all", role, index, count));
  }
  Member& member = members_[first + index];
  if (member.joined && !hello.supervisor()) {
    return absl::AlreadyExistsError(absl::StrCat(NameOf(first + index), " has already joined"));
  }
  peers_[from] = {first + index, hello.supervisor()};
  if (!member.joined) member.hello = hello;
  if (!hello.supervisor()) {
    member.joined = true;
    member.connection = from;
  }
  v1::FromCoordinator reply;
  reply.mutable_welcome()->set_index(index);
  reply.mutable_welcome()->set_workers(shape_.workers);
  reply.mutable_welcome()->set_timeout_seconds(absl::ToDoubleSeconds(shape_.timeout));
  output_.Send(from, reply);
  return absl::OkStatus();
}

void JobState::SettleClaims() {
  const std::span workers = std::span(members_).first(shape_.workers);
  const auto claims = [](const Member& member) { return member.claims.has_value(); };
  const auto waiting = std::ranges::find_if(workers, claims);
  const auto gone =
      std::ranges::find_if(workers, [](const Member& m) { return m.left || m.is_leaving; });
  if (waiting != workers.end() && gone != workers.end()) {
    return End(absl::FailedPreconditionError(
        absl::StrFormat("%s left the job while rank %d waits for it in Init",
                        NameOf(gone - workers.begin()), waiting - workers.begin())));
  }
  if (!std::ranges::all_of(workers, claims)) return;
  absl::Status agreed;
  for (int rank = 1; rank < shape_.workers && agreed.ok(); ++rank) agreed = CompareClaims(rank);
  v1::FromCoordinator reply;
  for (Member& worker : workers) reply.add_gifts(std::exchange(worker.claims, {})->gift());
  *reply.mutable_agreement() = ToProto(agreed);
  SendToWorkers(reply);
}

absl::Status JobState::CompareClaims(int rank) const {
  const auto& ours = members_[0].claims->claims();
  const auto& theirs = members_[rank].claims->claims();
  const auto [a, b] = std::mismatch(ours.begin(), ours.end(), theirs.begin(), theirs.end());
  if (a == ours.end() && b == theirs.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the ranks disagree: rank 0 has %s, but rank %d has %s",
      a == ours.end() ? "nothing more" : *a, rank, b == theirs.end() ? "nothing more" : *b));
}

void JobState::SendRosters() {
  if (!std::ranges::all_of(members_, [](const Member& m) { return m.ready.has_value(); })) return;
  v1::FromCoordinator reply;
  v1::Roster& roster = *reply.mutable_roster();
  for (const Member& member : members_) {
    if (member.ready->has_shard()) *roster.add_shards() = member.ready->shard();
  }
  for (const Member& member : members_) {
    const auto& own = member.hello->cpus();
    std::set<int> machine_cpus;
    int sharers = 0;
    for (const Member& other : members_) {
      if (other.hello->machine() != member.hello->machine()) continue;
      machine_cpus.insert(other.hello->cpus().begin(), other.hello->cpus().end());
      if (std::ranges::find_first_of(own, other.hello->cpus()) != own.end()) ++sharers;
    }
    roster.mutable_machine_cpus()->Assign(machine_cpus.begin(), machine_cpus.end());
    roster.set_own_cpu(sharers <= own.size());
    if (member.connection) output_.Send(*member.connection, reply);
  }
}

void JobState::PrepareToLeave(int rank, int64_t operations) {
  members_[rank].is_leaving = true;
  AnnounceDeparture(rank, operations);
  const std::span workers = std::span(members_).first(shape_.workers);
  if (!std::ranges::all_of(workers, &Member::is_leaving)) return;
  for (Member& worker : workers) worker.is_leaving = false;
  v1::FromCoordinator reply;
  *reply.mutable_agreement() = ToProto(absl::OkStatus());
  SendToWorkers(reply);
}

void JobState::Leave(int rank, int64_t operations) {
  members_[rank].left = true;
  if (std::ranges::all_of(std::span(members_).first(shape_.workers), &Member::left)) {
    return End(absl::OkStatus());
  }
  AnnounceDeparture(rank, operations);
}

void JobState::AnnounceDeparture(int rank, int64_t operations) {
  const std::span workers = std::span(members_).first(shape_.workers);
  const auto waiting = std::ranges::find_if(workers, &Member::is_leaving);
  const auto gone = std::ranges::find_if(workers, &Member::left);
  if (waiting != workers.end() && gone != workers.end()) {
    return End(absl::FailedPreconditionError(
        absl::StrFormat("%s left the job while rank %d waits for it to take part in a last sum",
                        NameOf(gone - workers.begin()), waiting - workers.begin())));
  }
  v1::FromCoordinator news;
  news.mutable_peer_left()->set_rank(rank);
  news.mutable_peer_left()->set_operations(operations);
  SendToWorkers(news);
  SettleClaims();
}

void JobState::NoteStopSignal(int member, int signal) {
  if (outcome_ || stopping_) return;
  const std::string cause = absl::StrCat(NameOf(member), " got ", StopSignalName(signal));
  output_.Warn(absl::StrCat(cause, ", which stops the job"));
  Stop(absl::CancelledError(cause));
}

void JobState::NoteDeath(int member) {
  if (!first_death_) first_death_ = member;
  BlameSoon(kWaitForExitReport);
}

void JobState::BlameSoon(absl::Duration grace) { until_blame_ = std::min(until_blame_, grace); }

absl::Status JobState::DeathOf(int member) const {
  const std::optional<v1::Exit>& exit = members_[member].exit;
  std::string how = "died or lost its connection";
  if (exit && exit->signal() != 0) {
    how =
        absl::StrFormat("was killed by signal %d (%s)", exit->signal(), strsignal(exit->signal()));
  } else if (exit) {
    how = absl::StrCat("exited with status ", exit->code());
    if (shape_.programs && member < shape_.workers && !members_[member].joined) {
      absl::StrAppend(&how, " before it joined the job",
                      exit->code() == 0 ? "; a script must call gradsync.init()" : "");
    } else if (!outcome_) {
      how += " before the job's end";
    }
  }
  if (exit && !exit->traceback().empty()) absl::StrAppend(&how, ": ", exit->traceback());
  return absl::AbortedError(absl::StrCat(NameOf(member), " ", how));
}

absl::Status JobState::FindAbsentees() {
  const absl::Duration allowed = std::max(shape_.timeout, kShortestTimeToJoin);
  if (age_ <= allowed) return absl::OkStatus();
  std::vector<std::string> absent;
  for (int index = 0; index < std::ssize(members_); ++index) {
    if (members_[index].joined) continue;
    if (!shape_.programs || index >= shape_.workers || !members_[index].hello) {
      absent.push_back(NameOf(index));
    } else if (!std::exchange(lateness_told_, true)) {
      output_.Warn(absl::StrCat(NameOf(index), " has run for ", absl::FormatDuration(allowed),
                                " without joining the job, as a script does in gradsync.init()"));
    }
  }
  if (absent.empty()) return absl::OkStatus();
  return absl::DeadlineExceededError(absl::StrCat(
      absl::StrJoin(absent, ", "), " did not join within ", absl::FormatDuration(allowed),
      shape_.address_advice.empty() ? "" : "; ", shape_.address_advice));
}

// A program that embeds the library may have connections that are none of the job's.
void JobState::NoteUnreachable(int member, const std::string& address) {
  for (int other = 0; other < std::ssize(members_); ++other) {
    const std::optional<v1::Hello>& hello = members_[other].hello;
    if (!hello || std::ranges::count(hello->addresses(), address) == 0) continue;
    first_echo_.Update(absl::UnavailableError(absl::StrFormat(
        "%s cannot reach %s: nothing that it sent to %s has been acknowledged for %s%s%s",
        NameOf(member), NameOf(other), address, absl::FormatDuration(shape_.timeout),
        hello->addresses_size() > 1 ? "; " : "",
        hello->addresses_size() > 1 ? hello->address_advice() : "")));
    // If that host is gone altogether, its silence names it.
    return BlameSoon(kWaitForDeath);
  }
}

void JobState::WatchForStall(absl::Duration elapsed) {
  const std::span workers = std::span(members_).first(shape_.workers);
  if (stall_explained_ ||
      !std::ranges::all_of(workers, [](const Member& m) { return m.quiet.has_value(); }))
    return;
  all_quiet_for_ += elapsed;
  if (all_quiet_for_ <= shape_.timeout / 2) return;
  stall_explained_ = true;
  std::vector<QuietWorker> quiet;
  for (int rank = 0; const Member& worker : workers) {
    quiet.push_back({NameOf(rank++), &*worker.quiet, worker.claims.has_value(),
                     worker.left || worker.is_leaving});
  }
  const Stall stall = ExplainStall(quiet);
  if (stall.is_deadlock)
    return End(absl::FailedPreconditionError("the workers wait for each other: " + stall.cause));
  if (stall.cause.empty()) return;
  output_.Warn(absl::StrCat("nothing has moved for ", absl::FormatDuration(shape_.timeout), ": ",
                            stall.cause));
}

void JobState::End(const absl::Status& status) {
  if (outcome_) return;
  outcome_ = status;
  v1::FromCoordinator news;
  *news.mutable_end() = ToProto(status);
  for (const auto& [connection, peer] : peers_) output_.Send(connection, news);
}

void JobState::SendToWorkers(const v1::FromCoordinator& message) {
  for (const Member& worker : std::span(members_).first(shape_.workers)) {
    if (worker.connection) output_.Send(*worker.connection, message);
  }
}

std::string JobState::NameOf(int member) const {
  std::string name = member < shape_.workers ? absl::StrCat("worker ", member)
                                             : absl::StrCat("server ", member - shape_.workers);
  if (const std::optional<v1::Hello>& hello = members_[member].hello) {
    absl::StrAppendFormat(&name, " on %s (pid %d)", hello->host(), hello->pid());
  }
  return name;
}

}  // namespace gradsync
