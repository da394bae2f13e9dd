#include "cluster/running_job.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <functional>
#include <iostream>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/clock.h"
#include "base/status_macros.h"
#include "cluster/output_relay.h"

namespace gradsync {
namespace {

// The processes that a launcher has started for one job. It watches them and the coordinator until
// the job ends, and decides which failure to report.
class RunningJob {
 public:
  RunningJob(const std::vector<LaunchCommand>& commands, Coordinator& coordinator,
             OutputPipe& output, StopPolicy stop)
      : commands_(commands), coordinator_(coordinator), output_(output), stop_(stop) {}

  absl::Status Run() {
    if (const absl::Status started = StartAll(); !started.ok()) coordinator_.Fail(started);
    absl::Status status = Watch();
    if (status.ok() && stop_.ends_by_exit) status = AwaitPrograms();
    // A supervisor that hears of a failure kills its child and exits. Whatever still runs is asked
    // to quit, and is finally killed by ~Process.
    if (!(status.ok() ? AwaitCleanExits() : AwaitExits(absl::Milliseconds(1500)))) {
      for (const std::unique_ptr<Process>& process : processes_) {
        process->Signal(kQuitSignal);
        process->Signal(SIGCONT);
      }
      AwaitExits(absl::Milliseconds(1500));
    }
    PassOnOutput(/*only_relayed=*/true, absl::ZeroDuration());
    return status;
  }

 private:
  absl::Status CheckNotCancelled() const {
    return stop_.token.stop_requested() ? absl::CancelledError("cancelled") : CheckNoStopSignal();
  }

  absl::Status StartAll() {
    for (const LaunchCommand& each : commands_) {
      RETURN_IF_ERROR(CheckNotCancelled());
      ProcessSpec command = each.process;
      command.output_fd = output_.write_fd();
      command.shielded = true;
      ASSIGN_OR_RETURN(auto process, Process::Start(command));
      processes_.push_back(std::move(process));
    }
    return absl::OkStatus();
  }

  absl::Status Watch() {
    absl::Status early_exit;
    absl::Time blame_at = absl::InfiniteFuture();
    for (absl::Duration pause;;) {
      const std::optional<absl::Status> end = coordinator_.WaitForEnd(pause);
      WatchForFreezes();
      if (end && (end->ok() || absl::IsCancelled(*end))) return *end;
      const absl::Status cancelled = StopIfCancelled();
      // The same signal may have killed a process that had yet to catch it.
      if (end) return cancelled.ok() ? CauseOf(*end) : cancelled;
      // A program that prints much must not be held up.
      const bool printed = PassOnOutput(/*only_relayed=*/false, absl::ZeroDuration());
      pause = absl::Milliseconds(printed ? 1 : 50);
      if (early_exit.ok()) {
        early_exit = FirstExit([](const ProcessExit&) { return true; });
        // The coordinator gets a moment to name the cause more exactly.
        if (!early_exit.ok()) blame_at = Now() + absl::Seconds(1);
      }
      if (Now() > blame_at) coordinator_.Fail(early_exit);
    }
  }

  absl::Status AwaitPrograms() {
    while (true) {
      if (const std::optional<absl::Status> exits = coordinator_.WorkerExits()) return *exits;
      RETURN_IF_ERROR(StopIfCancelled());
      PassOnOutput(/*only_relayed=*/true, absl::Milliseconds(20));
    }
  }

  // mpirun and ssh send no heartbeats, so the launcher checks whether they are suspended. It also
  // notices when it was frozen itself.
  void WatchForFreezes() {
    const absl::Time now = Now();
    const absl::Duration gap = now - std::exchange(last_look_, now);
    if (gap > stop_.timeout / 2) own_freeze_ = {gap, now};
    for (size_t i = 0; i < processes_.size(); ++i) {
      absl::Duration& stopped = stopped_for_[i];
      stopped = processes_[i]->IsStopped() ? stopped + std::min(gap, absl::Milliseconds(300))
                                           : absl::ZeroDuration();
      if (stopped <= stop_.timeout) continue;
      coordinator_.Fail(absl::DeadlineExceededError(absl::StrCat(
          commands_[i].name, " has been stopped for ", absl::FormatDuration(stop_.timeout))));
    }
  }

  // The coordinator blames the first member that it loses. That member may have died only because
  // mpirun or ssh was killed, or because the launcher was frozen.
  absl::Status CauseOf(const absl::Status& failure) {
    RETURN_IF_ERROR(FirstExit([](const ProcessExit& exit) { return exit.signal != 0; }));
    if (Now() - own_freeze_.end > absl::Seconds(2)) return failure;
    return absl::AbortedError(
        absl::StrCat("the launcher on ", HostName(), " (pid ", getpid(), ") was frozen for ",
                     absl::FormatDuration(absl::Trunc(own_freeze_.length, absl::Milliseconds(100))),
                     ", after which ", failure.message()));
  }

  // Stops the job if this process has been told to. Returns Cancelled unless the workers are
  // stopping by themselves, and may be saving their work.
  absl::Status StopIfCancelled() {
    absl::Status cause = CheckNotCancelled();
    if (cause.ok() || !coordinator_.Stop(cause)) return cause;
    if (!std::exchange(stop_announced_, true)) {
      std::cerr << absl::StrCat(
          "gradsync: ",
          stop_.ends_by_exit ? "asking the program to stop" : "stopping within two steps",
          CaughtStopSignal() == SIGINT ? "; a second Ctrl-C ends it at once\n" : "\n");
    }
    return absl::OkStatus();
  }

  // Prints what the processes have printed, and returns whether anything came within `timeout`.
  // After the job's end only the user's own output matters: the rest is the noise of stopped
  // processes.
  bool PassOnOutput(bool only_relayed, absl::Duration timeout) {
    const std::string text = output_.Read(timeout);
    unfinished_line_ += text;
    for (size_t end = 0; (end = unfinished_line_.find('\n')) != std::string::npos;) {
      const std::string line = unfinished_line_.substr(0, end + 1);
      unfinished_line_.erase(0, end + 1);
      if (only_relayed && !OutputRelay::IsRelayed(line)) continue;
      // mpirun and its child both set the child's group, and it warns when the child was first.
      if (!absl::StrContains(line, "sh: Warning: setpgid")) std::cerr << line;
    }
    return !text.empty();
  }

  // An error that names the first process which has ended in a way that `matches`, if there is one.
  absl::Status FirstExit(absl::FunctionRef<bool(const ProcessExit&)> matches) {
    for (size_t i = 0; i < processes_.size(); ++i) {
      const std::optional<ProcessExit> exit = processes_[i]->WaitFor(absl::ZeroDuration());
      if (exit && matches(*exit))
        return absl::AbortedError(absl::StrCat(commands_[i].name, " ", exit->ToString()));
    }
    return absl::OkStatus();
  }

  // The results are in, so nothing that happens now fails the job.
  bool AwaitCleanExits() {
    const bool exited = AwaitExits(std::clamp(stop_.timeout, absl::Seconds(2), absl::Seconds(30)));
    const absl::Status odd = exited ? FirstExit(std::not_fn(&ProcessExit::ok))
                                    : absl::DeadlineExceededError("its processes did not exit");
    if (!odd.ok())
      std::cerr << "gradsync: warning: the job finished, but " << odd.message() << "\n";
    return exited;
  }

  bool AwaitExits(absl::Duration timeout) {
    const auto ended = [](const std::unique_ptr<Process>& process) {
      return process->WaitFor(absl::ZeroDuration()).has_value();
    };
    for (const absl::Time deadline = Now() + timeout; Now() < deadline;) {
      if (std::ranges::all_of(processes_, ended)) return true;
      PassOnOutput(/*only_relayed=*/true, absl::Milliseconds(5));
    }
    return false;
  }

  const std::vector<LaunchCommand>& commands_;
  Coordinator& coordinator_;
  OutputPipe& output_;
  const StopPolicy stop_;
  bool stop_announced_ = false;
  std::vector<std::unique_ptr<Process>> processes_;
  std::string unfinished_line_;

  std::vector<absl::Duration> stopped_for_{commands_.size()};
  absl::Time last_look_ = Now();
  struct {
    absl::Duration length;
    absl::Time end = absl::InfinitePast();
  } own_freeze_;
};

}  // namespace

absl::Status RunToEnd(const std::vector<LaunchCommand>& commands, Coordinator& coordinator,
                      StopPolicy stop) {
  ASSIGN_OR_RETURN(const std::unique_ptr<OutputPipe> output, OutputPipe::Open());
  return RunningJob(commands, coordinator, *output, stop).Run();
}

}  // namespace gradsync
