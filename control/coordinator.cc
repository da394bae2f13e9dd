#include "control/coordinator.h"

#include <deque>
#include <iostream>
#include <map>
#include <utility>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/status_macros.h"
#include "base/ticker.h"
#include "control/grpc_setup.h"
#include "proto/control.grpc.pb.h"

namespace gradsync {
namespace {

class GrpcCoordinator final : public Coordinator,
                              private v1::Coordinator::CallbackService,
                              private JobState::Output {
 public:
  GrpcCoordinator(JobShape shape, ReportCallback on_report, Access access)
      : access_(std::move(access)),
        on_report_(std::move(on_report)),
        state_(std::move(shape), *this) {}

  ~GrpcCoordinator() override {
    if (server_ == nullptr) return;
    Fail(absl::AbortedError("the coordinator shut down"));
    Drain(0);
    ticker_.reset();
    progress_ticker_.reset();
    if (on_report_) ForwardProgress();
    PrintWarning();
    ShutDown(*server_);
  }

  absl::Status Listen(Address address) {
    grpc::ServerBuilder builder;
    builder.RegisterService(this);
    ASSIGN_OR_RETURN(server_, Serve(builder, address, access_));
    address_ = std::move(address);
    ticker_.emplace([this](absl::Duration elapsed) {
      Change([&](JobState& state) { state.Advance(elapsed); });
    });
    progress_ticker_.emplace([this](absl::Duration) {
      if (on_report_) ForwardProgress();
      PrintWarning();
    });
    return absl::OkStatus();
  }

  const Address& address() const override { return address_; }

  void Fail(const absl::Status& status) override {
    Change([&](JobState& state) { state.Fail(status); });
  }

  bool Stop(const absl::Status& cause) override {
    bool stopping = false;
    Change([&](JobState& state) { stopping = state.Stop(cause); });
    return stopping;
  }

  std::optional<absl::Status> WaitForEnd(absl::Duration timeout) override {
    const absl::Time deadline = Now() + timeout;
    MutexLock lock(mutex_);
    while (!state_.outcome() && Now() < deadline) changed_.WaitFor(mutex_, deadline - Now());
    return state_.outcome();
  }

  void Drain(int members) override {
    const absl::Time deadline = Now() + absl::Milliseconds(500);
    MutexLock lock(mutex_);
    while (state_.members_connected() > members && Now() < deadline) {
      changed_.WaitFor(mutex_, deadline - Now());
    }
  }

  std::vector<v1::Exit> ServerExits() override {
    MutexLock lock(mutex_);
    return state_.ServerExits();
  }

  std::optional<absl::Status> WorkerExits() override {
    MutexLock lock(mutex_);
    return state_.WorkerExits();
  }

 private:
  using Reactor = grpc::ServerBidiReactor<v1::ToCoordinator, v1::FromCoordinator>;

  // One process's stream. The coordinator's mutex guards it.
  class Stream final : public Reactor {
   public:
    Stream(GrpcCoordinator& owner, JobState::Connection id, const absl::Status& admitted)
        : owner_(owner), id_(id) {
      if (admitted.ok()) {
        StartRead(&incoming_);
      } else {
        End(admitted);
      }
    }

    void Send(const v1::FromCoordinator& message) {
      if (ending_) return;
      outbox_.push_back(message);
      if (outbox_.size() == 1) StartWrite(&outbox_.front());
    }

    // Finishes the stream once the queued messages are written.
    void End(const absl::Status& status) {
      if (ending_) return;
      ending_ = status;
      if (outbox_.empty()) Finish(ToGrpc(status));
    }

   private:
    void OnReadDone(bool ok) override {
      bool from_member = false;
      bool read_on = false;
      owner_.Change([&](JobState& state) {
        if (ok && !ending_) {
          from_member = state.Receive(id_, incoming_);
        } else {
          state.Closed(id_);
          End(absl::OkStatus());
        }
        read_on = !ending_;
      });
      if (from_member && incoming_.has_report()) owner_.Forward(incoming_.report());
      if (read_on) StartRead(&incoming_);
    }

    void OnWriteDone(bool ok) override {
      MutexLock lock(owner_.mutex_);
      outbox_.pop_front();
      if (!ok) outbox_.clear();
      if (!outbox_.empty()) {
        StartWrite(&outbox_.front());
      } else if (ending_) {
        Finish(ToGrpc(*ending_));
      }
    }

    void OnDone() override {
      // Destroyed once the lock is released.
      std::unique_ptr<Stream> self;
      MutexLock lock(owner_.mutex_);
      self = std::move(owner_.streams_.extract(id_).mapped());
    }

    GrpcCoordinator& owner_;
    const JobState::Connection id_;
    v1::ToCoordinator incoming_;
    std::deque<v1::FromCoordinator> outbox_;  // The first is being written.
    std::optional<absl::Status> ending_;
  };

  Reactor* Attach(grpc::CallbackServerContext* call) override {
    const absl::Status admitted = CheckToken(access_, *call);
    MutexLock lock(mutex_);
    const JobState::Connection id = next_connection_++;
    return (streams_[id] = std::make_unique<Stream>(*this, id, admitted)).get();
  }

  template <typename Function>
  void Change(const Function& change) {
    MutexLock lock(mutex_);
    change(state_);
    if (state_.outcome()) changed_.NotifyAll();
  }

  void Forward(const v1::Report& report) {
    MutexLock lock(report_mutex_);
    if (report.has_progress()) {
      progress_ = report;
    } else if (on_report_) {
      on_report_(report);
    }
  }

  void ForwardProgress() {
    std::optional<v1::Report> latest;
    {
      MutexLock lock(report_mutex_);
      latest.swap(progress_);
    }
    if (latest) on_report_(*latest);
  }

  void PrintWarning() {
    std::string warning;
    {
      MutexLock lock(mutex_);
      warning.swap(warning_);
    }
    if (!warning.empty()) std::cerr << "gradsync: warning: " + warning + "\n";
  }

  // The state calls these from within Change.
  void Send(JobState::Connection to,
            const v1::FromCoordinator& message) ABSL_NO_THREAD_SAFETY_ANALYSIS override {
    streams_.at(to)->Send(message);
  }
  void Refuse(JobState::Connection connection,
              const absl::Status& reason) ABSL_NO_THREAD_SAFETY_ANALYSIS override {
    streams_.at(connection)->End(reason);
  }

  // Printed later, since a blocked terminal must not hold up the heartbeats.
  void Warn(const std::string& message) ABSL_NO_THREAD_SAFETY_ANALYSIS override {
    warning_ = message;
  }

  const Access access_;

  Mutex report_mutex_;
  std::optional<v1::Report> progress_ ABSL_GUARDED_BY(report_mutex_);
  const ReportCallback on_report_;

  Mutex mutex_;
  CondVar changed_;
  JobState state_ ABSL_GUARDED_BY(mutex_);
  std::string warning_ ABSL_GUARDED_BY(mutex_);
  std::map<JobState::Connection, std::unique_ptr<Stream>> streams_ ABSL_GUARDED_BY(mutex_);
  JobState::Connection next_connection_ ABSL_GUARDED_BY(mutex_) = 0;

  Address address_;
  std::unique_ptr<grpc::Server> server_;
  std::optional<Ticker> ticker_;
  std::optional<Ticker> progress_ticker_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Coordinator>> Coordinator::Start(Address listen, JobShape shape,
                                                                ReportCallback on_report,
                                                                Access access) {
  auto coordinator =
      std::make_unique<GrpcCoordinator>(std::move(shape), std::move(on_report), std::move(access));
  RETURN_IF_ERROR(coordinator->Listen(std::move(listen)));
  return coordinator;
}

}  // namespace gradsync
