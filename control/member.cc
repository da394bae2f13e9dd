#include "control/member.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/interfaces.h"
#include "base/mutex.h"
#include "base/status_macros.h"
#include "base/stop_signals.h"
#include "base/ticker.h"
#include "base/version.h"
#include "control/client_stream.h"
#include "control/grpc_setup.h"
#include "control/link_watch.h"
#include "control/stall.h"
#include "proto/control.grpc.pb.h"

namespace gradsync {
namespace {

constexpr absl::Duration kRetryPeriod = absl::Milliseconds(200);
// How much later than this process another may notice that the coordinator is lost.
constexpr absl::Duration kTimeToNoticeLoss = absl::Seconds(1);

// gRPC reports every failure to connect as Unavailable. A failed TLS handshake is not worth
// retrying.
bool MayNotListenYet(const absl::Status& status) {
  return absl::IsUnavailable(status) && !absl::StrContainsIgnoreCase(status.message(), "handshake");
}

v1::ToCoordinator HelloFrom(const MemberOptions& options) {
  v1::ToCoordinator message;
  v1::Hello& hello = *message.mutable_hello();
  hello.set_version(Version());
  hello.set_server(options.server);
  if (options.index) hello.set_index(*options.index);
  hello.set_supervisor(options.supervised_pid.has_value());
  hello.set_pid(options.supervised_pid.value_or(VisiblePid()));
  hello.set_host(HostName());
  hello.set_machine(MachineId());
  for (const int cpu : AllowedCpus()) hello.add_cpus(cpu);
  for (const std::string& address : HostAddresses()) hello.add_addresses(address);
  hello.set_address_advice(InterfaceAdvice());
  return message;
}

class GrpcMember final : public Member,
                         private ClientStream<v1::ToCoordinator, v1::FromCoordinator> {
 public:
  explicit GrpcMember(MemberOptions options)
      : ClientStream(options.access),
        options_(std::move(options)),
        stub_(
            v1::Coordinator::NewStub(DialMember(options_.coordinator.ToString(), options_.access))),
        timeout_(options_.timeout) {
    stub_->async()->Attach(&context_, this);
    Write(HelloFrom(options_));
    Open();
    ticker_.emplace([this](absl::Duration elapsed) { Tick(elapsed); });
  }

  ~GrpcMember() override {
    ticker_.reset();
    {
      MutexLock lock(mutex_);
      hanging_up_ = true;
    }
    HalfClose();
    AwaitEnd(absl::Seconds(1));
    context_.TryCancel();
    AwaitEnd();
  }

  absl::Status AwaitWelcome() {
    MutexLock lock(mutex_);
    while (!welcome_ && !end_) changed_.Wait(mutex_);
    return welcome_ ? absl::OkStatus() : *end_;
  }

  v1::Welcome welcome() const override {
    MutexLock lock(mutex_);
    return *welcome_;
  }

  void SetListener(Listener* listener) override {
    MutexLock lock(listener_mutex_);
    listener_ = listener;
    if (listener_ == nullptr) return;
    for (const v1::Departure& left : departures_)
      listener_->OnPeerLeft(left.rank(), left.operations());
    if (!told_failure_.ok()) listener_->OnJobFailed(told_failure_);
  }

  absl::Status Agree(const std::vector<std::string>& claims) override {
    v1::ToCoordinator message;
    message.mutable_claims()->mutable_claims()->Assign(claims.begin(), claims.end());
    ASSIGN_OR_RETURN(const v1::FromCoordinator answer, Ask(message));
    return FromProto(answer.agreement());
  }

  absl::StatusOr<std::vector<std::string>> AllGather(const std::string& bytes) override {
    v1::ToCoordinator message;
    message.mutable_claims()->set_allgather_payload(bytes);
    ASSIGN_OR_RETURN(const v1::FromCoordinator answer, Ask(message));
    RETURN_IF_ERROR(FromProto(answer.agreement()));
    if (answer.allgather_payloads_size() != welcome().workers()) {
      return absl::InternalError("the coordinator's all-gather lacks a worker's payload");
    }
    return std::vector(answer.allgather_payloads().begin(), answer.allgather_payloads().end());
  }

  absl::StatusOr<v1::Roster> Ready(const v1::Ready& ready) override {
    v1::ToCoordinator message;
    *message.mutable_ready() = ready;
    ASSIGN_OR_RETURN(const v1::FromCoordinator answer, Ask(message));
    return answer.roster();
  }

  void Fail(const absl::Status& status) override {
    ReportFailure(status, /*peer_may_have_died=*/false);
  }
  void FailUnlessPeerDied(const absl::Status& status) override {
    ReportFailure(status, /*peer_may_have_died=*/true);
  }

  absl::Status PrepareToLeave(int64_t operations) override {
    v1::ToCoordinator message;
    message.mutable_prepare_to_leave()->set_operations(operations);
    return Ask(message).status();
  }

  absl::Status Leave(int64_t operations) override {
    v1::ToCoordinator message;
    message.mutable_leave()->set_operations(operations);
    Send(message);
    return WaitForEnd();
  }

  void Send(const v1::ToCoordinator& message) override { Write(message); }

  void SetHeartbeatSource(std::function<v1::Heartbeat()> source) override {
    SendHeartbeat();
    MutexLock lock(heartbeat_mutex_);
    heartbeat_source_ = std::move(source);
  }

  bool PollStop() override {
    MutexLock lock(mutex_);
    if (!std::exchange(polls_stop_, true)) {
      v1::ToCoordinator message;
      message.set_can_stop(true);
      Write(message);
    }
    return stop_requested_;
  }

  void SetUsesNccl(bool uses) override {
    v1::ToCoordinator message;
    message.set_uses_nccl(uses);
    Send(message);
  }

  void AwaitNcclUnused(absl::Duration limit) override {
    absl::Time deadline = Now() + limit;
    MutexLock lock(mutex_);
    while (!may_abort_nccl_ && Now() < deadline) {
      if (disconnected_ || silence_ > timeout_)
        deadline = std::min(deadline, Now() + kTimeToNoticeLoss);
      changed_.WaitFor(mutex_, deadline - Now());
    }
  }

  absl::Status health() const override {
    MutexLock lock(mutex_);
    return end_.value_or(absl::OkStatus());
  }

  absl::Status WaitForEnd() override {
    MutexLock lock(mutex_);
    while (!end_) changed_.Wait(mutex_);
    return *end_;
  }

 private:
  absl::StatusOr<v1::FromCoordinator> Ask(const v1::ToCoordinator& question) {
    MutexLock lock(mutex_);
    Write(question);
    while (!answer_ && !end_) changed_.Wait(mutex_);
    if (answer_) return *std::exchange(answer_, std::nullopt);
    return end_->ok() ? absl::FailedPreconditionError("the job is over") : *end_;
  }

  void ReportFailure(const absl::Status& status, bool peer_may_have_died) {
    v1::ToCoordinator message;
    *message.mutable_failure()->mutable_status() = ToProto(status);
    message.mutable_failure()->set_peer_may_have_died(peer_may_have_died);
    Send(message);
  }

  void SendHeartbeat() {
    MutexLock lock(heartbeat_mutex_);
    v1::ToCoordinator heartbeat;
    if (heartbeat_source_) *heartbeat.mutable_report()->mutable_heartbeat() = heartbeat_source_();
    Send(heartbeat);
  }

  void WatchForQuiet(absl::Duration elapsed, absl::Duration timeout) {
    MutexLock lock(listener_mutex_);
    if (listener_ == nullptr) return;
    if (const auto message = quiet_.Look(*listener_, elapsed, timeout)) Send(*message);
  }

  void WatchLinks(absl::Duration elapsed, absl::Duration timeout) {
    if (options_.supervised_pid) return;
    for (const std::string& address : links_.Look(elapsed, timeout)) {
      v1::ToCoordinator message;
      message.set_unreachable(address);
      Send(message);
    }
  }

  void ReportStopSignal() {
    if (CaughtStopSignal() == 0 || std::exchange(signal_reported_, true)) return;
    v1::ToCoordinator message;
    message.set_stop_signal(CaughtStopSignal());
    Send(message);
  }

  void Tick(absl::Duration elapsed) {
    bool beat = false;
    absl::Duration timeout;
    absl::Status silent;
    {
      MutexLock lock(mutex_);
      since_heartbeat_ += elapsed;
      silence_ += elapsed;
      timeout = timeout_;
      beat = since_heartbeat_ >= HeartbeatPeriod(timeout_) && !HasQueuedWrites();
      if (beat) since_heartbeat_ = absl::ZeroDuration();
      if (silence_ > timeout_) silent = SilenceError();
    }
    if (beat) SendHeartbeat();
    if (!silent.ok()) return End(silent);
    ReportStopSignal();
    WatchForQuiet(elapsed, timeout);
    WatchLinks(elapsed, timeout);
  }

  void End(const absl::Status& status) {
    bool joined = false;
    {
      MutexLock lock(mutex_);
      if (std::exchange(ending_, true) || hanging_up_) return;
      joined = welcome_.has_value();
    }
    if (!status.ok() && joined) {
      if (options_.on_failure) {
        // The callback may end this process, and the coordinator with it.
        if (options_.hosted) options_.hosted->Drain(1);
        options_.on_failure(status);
      }
      MutexLock lock(listener_mutex_);
      told_failure_ = status;
      if (listener_ != nullptr) listener_->OnJobFailed(status);
    }
    MutexLock lock(mutex_);
    end_ = status;
    changed_.NotifyAll();
  }

  void OnMessage(v1::FromCoordinator& message) override {
    {
      MutexLock lock(mutex_);
      silence_ = absl::ZeroDuration();
      if (message.has_welcome()) {
        welcome_ = message.welcome();
        timeout_ = absl::Seconds(welcome_->timeout_seconds());
      } else if (message.has_agreement() || message.has_roster()) {
        answer_ = message;
      } else if (message.stop()) {
        stop_requested_ = true;
      } else if (message.may_abort_nccl()) {
        may_abort_nccl_ = true;
      }
      changed_.NotifyAll();
    }
    if (message.has_end()) End(FromProto(message.end()));
    if (message.has_peer_left()) {
      MutexLock lock(listener_mutex_);
      const v1::Departure& left = departures_.emplace_back(message.peer_left());
      if (listener_ != nullptr) listener_->OnPeerLeft(left.rank(), left.operations());
    }
  }

  void OnEnded(const absl::Status& status) override {
    End(Disconnected(status));
    MutexLock lock(mutex_);
    disconnected_ = true;
    changed_.NotifyAll();
  }

  absl::Status SilenceError() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (welcome_ && !options_.hosting_worker.empty()) {
      return SilentProcessError(options_.hosting_worker, timeout_);
    }
    return absl::DeadlineExceededError(
        absl::StrCat("the coordinator at ", options_.coordinator.ToString(),
                     welcome_ ? " has been silent for " : " did not answer within ",
                     absl::FormatDuration(timeout_)));
  }

  absl::Status Disconnected(const absl::Status& cause) const {
    const std::string coordinator =
        absl::StrCat("the coordinator at ", options_.coordinator.ToString());
    MutexLock lock(mutex_);
    if (welcome_) {
      if (!options_.hosting_worker.empty()) return LostProcessError(options_.hosting_worker);
      return absl::UnavailableError(
          absl::StrCat("lost ", coordinator, ": the launcher, or else rank 0, died or is cut off"));
    }
    if (cause.ok() || absl::IsUnavailable(cause)) {
      return absl::UnavailableError(
          absl::StrCat("cannot reach ", coordinator, ": ", cause.message()));
    }
    return {cause.code(), absl::StrCat(coordinator, " refused this process: ", cause.message())};
  }

  const MemberOptions options_;
  const std::unique_ptr<v1::Coordinator::Stub> stub_;

  // Held while the listener runs, which may send.
  Mutex listener_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  Listener* listener_ ABSL_GUARDED_BY(listener_mutex_) = nullptr;
  std::vector<v1::Departure> departures_ ABSL_GUARDED_BY(listener_mutex_);
  absl::Status told_failure_ ABSL_GUARDED_BY(listener_mutex_);

  // Only the ticker's thread uses these.
  QuietWatch quiet_;
  LinkWatch links_;
  bool signal_reported_ = false;

  Mutex heartbeat_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  std::function<v1::Heartbeat()> heartbeat_source_ ABSL_GUARDED_BY(heartbeat_mutex_);

  mutable Mutex mutex_;
  CondVar changed_;
  bool hanging_up_ ABSL_GUARDED_BY(mutex_) = false;
  bool disconnected_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Duration timeout_ ABSL_GUARDED_BY(mutex_);
  absl::Duration silence_ ABSL_GUARDED_BY(mutex_);
  absl::Duration since_heartbeat_ ABSL_GUARDED_BY(mutex_);
  std::optional<v1::Welcome> welcome_ ABSL_GUARDED_BY(mutex_);
  std::optional<v1::FromCoordinator> answer_ ABSL_GUARDED_BY(mutex_);
  bool polls_stop_ ABSL_GUARDED_BY(mutex_) = false;
  bool stop_requested_ ABSL_GUARDED_BY(mutex_) = false;
  bool may_abort_nccl_ ABSL_GUARDED_BY(mutex_) = false;
  bool ending_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<absl::Status> end_ ABSL_GUARDED_BY(mutex_);  // Set once listeners have heard.

  std::optional<Ticker> ticker_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Member>> Member::Join(const MemberOptions& options) {
  for (const absl::Time deadline = Now() + options.timeout;; absl::SleepFor(kRetryPeriod)) {
    auto member = std::make_shared<GrpcMember>(options);
    absl::Status status = member->AwaitWelcome();
    if (status.ok()) return member;
    if (!options.await_coordinator || !MayNotListenYet(status)) return status;
    if (Now() < deadline) continue;
    return absl::DeadlineExceededError(absl::StrCat(status.message(), ". It did not answer within ",
                                                    absl::FormatDuration(options.timeout)));
  }
}

}  // namespace gradsync
