#ifndef GRADSYNC_CLUSTER_PROCESS_H_
#define GRADSYNC_CLUSTER_PROCESS_H_

#include <sys/types.h>

#include <csignal>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/mutex.h"

namespace gradsync {

// Ends a shielded process in good order. mpirun and srun pass this signal on to their children, who
// die of it, and then clean up and exit.
inline constexpr int kQuitSignal = SIGUSR1;

struct ProcessSpec {
  std::vector<std::string> arguments;              // The first is looked up on PATH.
  std::map<std::string, std::string> environment;  // Added to ours.
  std::vector<int> cpus;                           // The CPUs to pin it to, if any.
  int output_fd = -1;                              // Takes its stdout and stderr, if set.
  // Sent to it when the thread that started it ends, even by SIGKILL.
  int orphan_signal = SIGKILL;
  bool kills_group_on_exit = false;  // Its children are killed when it ends.
  bool shielded = false;             // It starts with SIGTERM, SIGINT and SIGHUP blocked.
};

// This process's environment variables.
std::map<std::string, std::string> OwnEnvironment();

// The null-terminated list that exec takes. It points into `strings`.
std::vector<char*> CStrings(const std::vector<std::string>& strings);

struct ProcessExit {
  int code = 0;
  int signal = 0;  // 0 if it exited by itself.
  int64_t peak_rss_bytes = 0;

  bool ok() const { return code == 0 && signal == 0; }
  std::string ToString() const;
};

// A child process. It has no standard input, and leads a process group of its own, so that Ctrl-C
// reaches it only through us. Thread-safe.
class Process {
 public:
  static absl::StatusOr<std::unique_ptr<Process>> Start(const ProcessSpec& command);

  // Kills the process if it still runs.
  ~Process();

  pid_t pid() const { return pid_; }

  // Signals its whole group, unless it has ended.
  void Signal(int signal);

  // Whether a signal has suspended it.
  bool IsStopped() const;

  // Unlike Wait, these two neither reap the process nor kill its group.
  bool HasEnded() const;
  int FatalSignal() const;  // 0 if no signal killed it, or if it has been waited for.

  // Nothing if it still runs after `timeout`.
  std::optional<ProcessExit> WaitFor(absl::Duration timeout);
  ProcessExit Wait();

 private:
  Process(pid_t pid, bool kills_group_on_exit)
      : pid_(pid), kills_group_on_exit_(kills_group_on_exit) {}

  const pid_t pid_;
  const bool kills_group_on_exit_;
  Mutex mutex_;  // Keeps a signal from reaching a process that has reused the id.
  std::optional<ProcessExit> exit_ ABSL_GUARDED_BY(mutex_);
};

// A pipe that collects what child processes print.
class OutputPipe {
 public:
  static absl::StatusOr<std::unique_ptr<OutputPipe>> Open();
  ~OutputPipe();

  int write_fd() const { return write_fd_; }

  // Closes our write end, so that HasWriters tells whether any child still holds one.
  void CloseWriteEnd();
  bool HasWriters() const;

  // Waits up to `timeout` for output, and returns what there is.
  std::string Read(absl::Duration timeout);

 private:
  OutputPipe(int read_fd, int write_fd) : read_fd_(read_fd), write_fd_(write_fd) {}

  const int read_fd_;
  int write_fd_;
};

// A child process whose stdout and stderr are collected.
struct CapturedProcess {
  static absl::StatusOr<CapturedProcess> Start(ProcessSpec command);

  // Adds to `text` until the process ends. Returns nothing if it still runs at `deadline`.
  std::optional<ProcessExit> ReadUntilExit(absl::Time deadline);

  std::unique_ptr<OutputPipe> output;
  std::unique_ptr<Process> process;
  std::string text;
};

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_PROCESS_H_
