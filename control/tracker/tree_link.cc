#include "control/tracker/tree_link.h"

#include <pthread.h>

#include <algorithm>
#include <iostream>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "control/address.h"
#include "control/link_watch.h"
#include "control/quiet_watch.h"
#include "control/tracker/tree_state.h"
#include "core/clock.h"
#include "core/mutex.h"
#include "core/status_macros.h"

namespace gradsync {
namespace {

constexpr absl::Duration kPollPeriod = absl::Milliseconds(100);
// Closing a socket that has unread bytes resets it, and may lose the news of the end. So each rank
// reads on until its neighbours have hung up too, or for this long.
constexpr absl::Duration kTimeToHangUp = absl::Seconds(1);
constexpr size_t kReadBytes = 64 << 10;

TreeShape ShapeOf(const TreeLinkOptions& options) {
  TreeShape shape{.rank = options.rank,
                  .workers = options.workers,
                  .timeout = options.timeout,
                  .parent = options.parent,
                  .host = HostName(),
                  .pid = VisiblePid()};
  for (const auto& [neighbour, socket] : options.neighbours) shape.neighbours.push_back(neighbour);
  return shape;
}

class TreeLink final : public JobLink {
 public:
  TreeLink(TreeLinkOptions options, std::pair<Socket, Socket> bell)
      : options_(std::move(options)),
        bell_(std::move(bell.first)),
        bell_rope_(std::move(bell.second)),
        state_(ShapeOf(options_)) {
    if (!options_.failure.ok()) state_.End(options_.failure);
    thread_ = std::thread([this] { Run(); });
  }

  ~TreeLink() override {
    {
      MutexLock lock(mutex_);
      state_.End(absl::AbortedError(absl::StrCat("rank ", options_.rank, " gave up on the job")));
    }
    Wake();
    thread_.join();
  }

  void SetListener(Listener* listener) override {
    MutexLock lock(listener_mutex_);
    listener_ = listener;
    if (listener_ == nullptr) return;
    for (const v1::Departure& left : departures_) {
      listener_->OnPeerLeft(left.rank(), left.operations());
    }
    if (!told_failure_.ok()) listener_->OnJobFailed(told_failure_);
  }

  absl::Status Agree(const std::vector<std::string>& claims) override {
    v1::ToCoordinator message;
    message.mutable_claims()->mutable_claims()->Assign(claims.begin(), claims.end());
    return Ask(message);
  }

  void Fail(const absl::Status& status) override { Complain(status, /*maybe_echo=*/false); }
  void Suspect(const absl::Status& status) override { Complain(status, /*maybe_echo=*/true); }

  absl::Status PrepareToLeave(int64_t operations) override {
    v1::ToCoordinator message;
    message.mutable_prepare_to_leave()->set_operations(operations);
    return Ask(message);
  }

  absl::Status Leave(int64_t operations) override {
    v1::ToCoordinator message;
    message.mutable_leave()->set_operations(operations);
    Tell(message);
    MutexLock lock(mutex_);
    while (!end_) changed_.Wait(mutex_);
    return *end_;
  }

 private:
  // For a message that is answered by an agreement.
  absl::Status Ask(const v1::ToCoordinator& question) {
    Tell(question);
    MutexLock lock(mutex_);
    while (!agreement_ && !end_) changed_.Wait(mutex_);
    if (agreement_) return *std::exchange(agreement_, std::nullopt);
    return end_->ok() ? absl::FailedPreconditionError("the job is over") : *end_;
  }

  void Complain(const absl::Status& status, bool maybe_echo) {
    v1::ToCoordinator message;
    *message.mutable_trouble()->mutable_status() = ToProto(status);
    message.mutable_trouble()->set_maybe_echo(maybe_echo);
    Tell(message);
  }

  // Sends at once, since a process that has failed may be about to exit.
  void Tell(const v1::ToCoordinator& message) {
    {
      MutexLock lock(mutex_);
      state_.Tell(message);
      Flush();
    }
    Wake();
  }

  void Wake() const { bell_rope_.Write("!").IgnoreError(); }

  void Run() {
    pthread_setname_np(pthread_self(), "gradsync-tree");
    absl::Duration since_end;
    for (absl::Time last = Now(); since_end < kTimeToHangUp;) {
      Await();
      // Time for which this process was itself suspended says nothing about its neighbours.
      const absl::Time now = Now();
      const absl::Duration elapsed = std::min(now - std::exchange(last, now), 3 * kPollPeriod);
      const std::optional<absl::Status> outcome = Exchange(elapsed);
      if (!outcome) {
        WatchForQuiet(elapsed);
        WatchLinks(elapsed);
        continue;
      }
      Conclude(*outcome);
      if (hung_up_.size() == options_.neighbours.size()) return;
      since_end += elapsed;
    }
  }

  void Await() {
    std::vector<pollfd> polled = {{bell_.fd(), POLLIN}};
    {
      MutexLock lock(mutex_);
      for (const auto& [neighbour, socket] : options_.neighbours) {
        if (hung_up_.contains(neighbour)) continue;
        polled.push_back({socket.fd(), POLLIN});
        if (!state_.outbox(neighbour).empty()) polled.back().events |= POLLOUT;
      }
    }
    AwaitAny(polled, kPollPeriod);
    std::string rings;
    bell_.Append(rings, /*most_bytes=*/256).IgnoreError();
  }

  // Gives the job's outcome, if it has one. The neighbours hear everything before the worker does.
  std::optional<absl::Status> Exchange(absl::Duration elapsed) {
    std::vector<v1::FromCoordinator> news;
    std::vector<std::string> warnings;
    std::optional<absl::Status> outcome;
    {
      MutexLock lock(mutex_);
      Read();
      state_.Advance(elapsed);
      Flush();
      news = state_.TakeNews();
      warnings = state_.TakeWarnings();
      outcome = state_.outcome();
    }
    for (const v1::FromCoordinator& message : news) Deliver(message);
    for (const std::string& warning : warnings) {
      std::cerr << absl::StrCat("gradsync: warning: ", warning, "\n");
    }
    return outcome;
  }

  void Read() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (const auto& [neighbour, socket] : options_.neighbours) {
      std::string bytes;
      if (socket.Append(bytes, kReadBytes).ok()) {
        state_.Receive(neighbour, bytes);
      } else if (hung_up_.insert(neighbour).second) {
        state_.Closed(neighbour);
      }
    }
  }

  // A failed write blames nobody: the neighbour's last words may still be unread.
  void Flush() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (const auto& [neighbour, socket] : options_.neighbours) {
      std::string& outbox = state_.outbox(neighbour);
      if (outbox.empty()) continue;
      outbox.erase(0, socket.Write(outbox).value_or(outbox.size()));
      if (outbox.empty() && state_.outcome()) socket.EndWrites();
    }
  }

  void Deliver(const v1::FromCoordinator& message) {
    if (message.has_agreement()) {
      MutexLock lock(mutex_);
      agreement_ = FromProto(message.agreement());
      changed_.NotifyAll();
    } else if (message.has_peer_left()) {
      MutexLock lock(listener_mutex_);
      const v1::Departure& left = departures_.emplace_back(message.peer_left());
      if (listener_ != nullptr) listener_->OnPeerLeft(left.rank(), left.operations());
    }
  }

  void WatchForQuiet(absl::Duration elapsed) {
    MutexLock lock(listener_mutex_);
    if (listener_ == nullptr) return;
    if (const auto news = quiet_.Look(*listener_, elapsed, options_.timeout)) Tell(*news);
  }

  // A link may pass heartbeats and yet drop every full packet.
  void WatchLinks(absl::Duration elapsed) {
    for (const std::string& address : links_.Look(elapsed, options_.timeout)) {
      for (const auto& [neighbour, socket] : options_.neighbours) {
        if (socket.remote().host() != address) continue;
        return Suspect(absl::UnavailableError(absl::StrFormat(
            "cannot reach worker %d: nothing that it sent to %s has been acknowledged for %s",
            neighbour, address, absl::FormatDuration(options_.timeout))));
      }
    }
  }

  void Conclude(const absl::Status& outcome) {
    if (!outcome.ok()) {
      MutexLock lock(listener_mutex_);
      const bool is_news = std::exchange(told_failure_, outcome).ok();
      if (is_news && listener_ != nullptr) listener_->OnJobFailed(outcome);
    }
    MutexLock lock(mutex_);
    end_ = outcome;
    changed_.NotifyAll();
  }

  const TreeLinkOptions options_;
  const Socket bell_;
  const Socket bell_rope_;

  // Of our thread.
  std::set<int> hung_up_;
  QuietWatch quiet_;
  LinkWatch links_;

  // Held while the listener runs, which may send.
  Mutex listener_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  Listener* listener_ ABSL_GUARDED_BY(listener_mutex_) = nullptr;
  std::vector<v1::Departure> departures_ ABSL_GUARDED_BY(listener_mutex_);
  absl::Status told_failure_ ABSL_GUARDED_BY(listener_mutex_);

  Mutex mutex_;
  CondVar changed_;
  TreeState state_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> agreement_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> end_ ABSL_GUARDED_BY(mutex_);  // Set once the listener has heard.

  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<JobLink>> MakeTreeLink(TreeLinkOptions options) {
  ASSIGN_OR_RETURN(auto bell, Socket::Pair());
  return std::make_shared<TreeLink>(std::move(options), std::move(bell));
}

}  // namespace gradsync
