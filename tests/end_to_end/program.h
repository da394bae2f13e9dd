#ifndef GRADSYNC_TESTS_END_TO_END_PROGRAM_H_
#define GRADSYNC_TESTS_END_TO_END_PROGRAM_H_

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cluster/process.h"
#include "proto/result.pb.h"
#include "tests/status_matchers.h"

namespace gradsync {

// A temporary folder, which the destructor removes.
class TempFolder {
 public:
  TempFolder();
  ~TempFolder();

  std::string operator/(const std::string& name) const { return path_ / name; }
  // Writes an executable file, and returns its path.
  std::string Write(const std::string& name, const std::string& text) const;

 private:
  std::filesystem::path path_;
};

// A shell command in which `gradsync` and `mpirun` are those of this build.
class Program {
 public:
  explicit Program(const std::string& command);

  pid_t pid() const { return process_->pid(); }
  std::string out() const;
  std::string err() const;

  // The exit status, or -1 if it was killed or outlasts `timeout`.
  int Wait(absl::Duration timeout = absl::Minutes(4));

  // Waits for the end, which must be `status`, and reads what --json printed.
  v1::Result Result(int status = 0);

  // False if stderr does not come to hold `text`.
  bool AwaitMessage(const std::string& text);

  // The processes that this command started and that still run, with their command lines.
  std::map<pid_t, std::string> Descendants() const;

  // Waits for a descendant whose command line holds `text`; 0 if none comes.
  pid_t AwaitDescendant(const std::string& text) const;

  // The descendants that still run after they have had `timeout` to exit.
  std::map<pid_t, std::string> Leftovers(absl::Duration timeout = absl::Seconds(1)) const;

 private:
  TempFolder folder_;
  std::unique_ptr<Process> process_;
};

// The one run of a command that must succeed; --json is added.
v1::Run RunOf(const std::string& command);

// The flags of a replay that costs next to nothing. Its profile is written to `folder`.
std::string SmallReplay(const TempFolder& folder, absl::Duration step);

// A loopback address that nothing listens on.
std::string FreeAddress();

}  // namespace gradsync

#endif  // GRADSYNC_TESTS_END_TO_END_PROGRAM_H_
