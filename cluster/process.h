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
#include "core/mutex.h"

namespace gradsync {

// Ends a shielded process in good order. mpirun and srun pass it on to what they have started,
// which dies of it, and then they clean up and exit.
inline constexpr int kQuitSignal = SIGUSR1;

struct ProcessSpec {
  std::vector<std::string> arguments;              // The first is looked up on PATH.
  std::map<std::string, std::string> environment;  // Added to ours.
  std::vector<int> cpus;                           // To pin it to, if any.
  int output_fd = -1;                              // Takes its stdout and stderr, if set.
  // Sent to it when the thread that started it ends, even by SIGKILL.
  int orphan_signal = SIGKILL;
  bool takes_its_group = false;  // Its children are killed when it ends.
  bool shielded = false;         // From the stop signals, unless it undoes that.
};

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

  // Unlike a wait, these two leave its group alone.
  bool HasEnded() const;
  int FatalSignal() const;  // 0 unless a signal has killed it, and it has not been waited for.

  // Nothing if it still runs after `timeout`.
  std::optional<ProcessExit> WaitFor(absl::Duration timeout);
  ProcessExit Wait();

 private:
  Process(pid_t pid, bool takes_its_group) : pid_(pid), takes_its_group_(takes_its_group) {}

  const pid_t pid_;
  const bool takes_its_group_;
  Mutex mutex_;  // Keeps a signal from reaching a process that has reused the id.
  std::optional<ProcessExit> exit_ ABSL_GUARDED_BY(mutex_);
};

// A pipe that collects what child processes print.
class OutputPipe {
 public:
  static absl::StatusOr<std::unique_ptr<OutputPipe>> Open();
  ~OutputPipe();

  int write_fd() const { return write_fd_; }

  // Leaves the pipe to the processes that have it already.
  void CloseWriteEnd();
  bool HasWriters() const;

  // Gives what has come, after waiting up to `timeout` for something to.
  std::string Read(absl::Duration timeout);

  // Adds to `text` all that comes until `process` ends. Nothing if it still runs at `deadline`.
  std::optional<ProcessExit> ReadUntilExit(Process& process, absl::Time deadline,
                                           std::string& text);

 private:
  OutputPipe(int read_fd, int write_fd) : read_fd_(read_fd), write_fd_(write_fd) {}

  const int read_fd_;
  int write_fd_;
};

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_PROCESS_H_
