#include "cluster/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/status_macros.h"
#include "base/stop_signals.h"

namespace gradsync {
namespace {

std::vector<std::string> EnvironmentWith(std::map<std::string, std::string> variables) {
  variables.merge(OwnEnvironment());
  std::vector<std::string> entries;
  entries.reserve(variables.size());
  for (const auto& [name, value] : variables) entries.push_back(absl::StrCat(name, "=", value));
  return entries;
}

// Runs between fork and exec in a program with threads, so it may not allocate or lock.
[[noreturn]] void BecomeChild(const ProcessSpec& command, char* const* arguments,
                              char* const* environment, pid_t parent, int error_fd) {
  setpgid(0, 0);
  if (command.shielded) ShieldFromStopSignals();
  prctl(PR_SET_PDEATHSIG, command.orphan_signal);
  // A parent outside our PID namespace shows as 0.
  if (getppid() != parent && getppid() != 0) _exit(1);
  if (!command.cpus.empty()) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (const int cpu : command.cpus) CPU_SET(cpu, &cpus);
    sched_setaffinity(0, sizeof(cpus), &cpus);
  }
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  if (command.output_fd >= 0) {
    dup2(command.output_fd, STDOUT_FILENO);
    dup2(command.output_fd, STDERR_FILENO);
  }
  execvpe(arguments[0], arguments, environment);
  const int error = errno;
  _exit(write(error_fd, &error, sizeof(error)) > 0 ? 127 : 126);
}

}  // namespace

std::map<std::string, std::string> OwnEnvironment() {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    variables.insert(
        std::pair<std::string, std::string>(absl::StrSplit(*entry, absl::MaxSplits('=', 1))));
  }
  return variables;
}

std::vector<char*> CStrings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = const_cast<char*>(strings[i].c_str());
  return pointers;
}

std::string ProcessExit::ToString() const {
  return signal != 0 ? absl::StrFormat("was killed by signal %d (%s)", signal, strsignal(signal))
                     : absl::StrFormat("exited with status %d", code);
}

absl::StatusOr<std::unique_ptr<Process>> Process::Start(const ProcessSpec& command) {
  const auto failure = [&](int error) {
    return absl::ErrnoToStatus(error, absl::StrCat("cannot start ", command.arguments.front()));
  };
  const std::vector<std::string> entries = EnvironmentWith(command.environment);
  const std::vector<char*> environment = CStrings(entries);
  const std::vector<char*> arguments = CStrings(command.arguments);
  // A successful exec closes this pipe; a failed one writes its errno.
  std::array<int, 2> errors{};
  if (pipe2(errors.data(), O_CLOEXEC) != 0) return failure(errno);
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid == 0) BecomeChild(command, arguments.data(), environment.data(), parent, errors[1]);
  int error = pid < 0 ? errno : 0;
  close(errors[1]);
  while (read(errors[0], &error, sizeof(error)) < 0 && errno == EINTR) continue;
  close(errors[0]);
  if (pid < 0) return failure(error);
  std::unique_ptr<Process> process(new Process(pid, command.kills_group_on_exit));
  if (error != 0) return failure(error);
  return process;
}

Process::~Process() {
  Signal(SIGKILL);
  Wait();
}

void Process::Signal(int signal) {
  MutexLock lock(mutex_);
  if (!exit_) kill(-pid_, signal);
}

bool Process::IsStopped() const {
  siginfo_t info{};
  return waitid(P_PID, pid_, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 && info.si_pid != 0;
}

bool Process::HasEnded() const {
  siginfo_t info{};
  return waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

int Process::FatalSignal() const {
  siginfo_t info{};
  waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT);
  return info.si_code == CLD_KILLED || info.si_code == CLD_DUMPED ? info.si_status : 0;
}

std::optional<ProcessExit> Process::WaitFor(absl::Duration timeout) {
  for (const absl::Time deadline = Now() + timeout;; absl::SleepFor(absl::Milliseconds(2))) {
    MutexLock lock(mutex_);
    int status = 0;
    rusage usage{};
    if (!exit_ && HasEnded()) {
      // Until it is reaped, no other group can have its id.
      if (kills_group_on_exit_) kill(-pid_, SIGKILL);
      wait4(pid_, &status, 0, &usage);
      exit_ = {.code = WIFEXITED(status) ? WEXITSTATUS(status) : 0,
               .signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0,
               .peak_rss_bytes = usage.ru_maxrss * 1024};
    }
    if (exit_ || Now() >= deadline) return exit_;
  }
}

ProcessExit Process::Wait() {
  while (true) {
    if (const std::optional<ProcessExit> exit = WaitFor(absl::ZeroDuration())) return *exit;
    siginfo_t info;
    waitid(P_PID, pid_, &info, WEXITED | WNOWAIT);
  }
}

absl::StatusOr<std::unique_ptr<OutputPipe>> OutputPipe::Open() {
  std::array<int, 2> fds{};
  if (pipe2(fds.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot open a pipe");
  return std::unique_ptr<OutputPipe>(new OutputPipe(fds[0], fds[1]));
}

OutputPipe::~OutputPipe() {
  close(read_fd_);
  CloseWriteEnd();
}

void OutputPipe::CloseWriteEnd() {
  if (write_fd_ >= 0) close(std::exchange(write_fd_, -1));
}

bool OutputPipe::HasWriters() const {
  pollfd hangup{.fd = read_fd_};
  return poll(&hangup, 1, /*timeout=*/0) <= 0;
}

std::string OutputPipe::Read(absl::Duration timeout) {
  pollfd readable{.fd = read_fd_, .events = POLLIN};
  if (poll(&readable, 1, static_cast<int>(absl::ToInt64Milliseconds(timeout))) <= 0) return "";
  std::string text(64 << 10, '\0');  // All that a pipe holds.
  text.resize(std::max<ssize_t>(0, read(read_fd_, text.data(), text.size())));
  return text;
}

absl::StatusOr<CapturedProcess> CapturedProcess::Start(ProcessSpec command) {
  ASSIGN_OR_RETURN(auto pipe, OutputPipe::Open());
  command.output_fd = pipe->write_fd();
  ASSIGN_OR_RETURN(auto child, Process::Start(command));
  return CapturedProcess{std::move(pipe), std::move(child)};
}

std::optional<ProcessExit> CapturedProcess::ReadUntilExit(absl::Time deadline) {
  std::optional<ProcessExit> exit;
  while (!exit && Now() < deadline) {
    exit = process->WaitFor(absl::Milliseconds(20));
    text += output->Read(absl::ZeroDuration());
  }
  return exit;
}

}  // namespace gradsync
