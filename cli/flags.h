#ifndef GRADSYNC_CLI_FLAGS_H_
#define GRADSYNC_CLI_FLAGS_H_

#include <array>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/values.h"
#include "proto/job.pb.h"

namespace gradsync {

// One bit each, so that a flag can name several.
enum Command : unsigned {
  kCompare = 1,
  kTrain = 2,
  kBench = 4,
  kServer = 8,
  kProfile = 16,
  kServe = 32,
  kSubmit = 64,
  kJobs = 128,
  kTracker = 256,
  kPredict = 512,
};

inline constexpr unsigned kComparing = kCompare | kSubmit;

struct CommandInfo {
  Command command;
  std::string_view name;
  v1::Assignment::Task task;
  bool sweeps;
  std::string_view summary;
};

inline constexpr auto kCommands = std::to_array<CommandInfo>({
    {kCompare, "compare", v1::Assignment::TASK_MEASURE, true,
     "Time training under both modes, and say which scales better"},
    {kTrain, "train", v1::Assignment::TASK_TRAIN, false, "Train one configuration"},
    {kBench, "bench", v1::Assignment::TASK_BENCH, true,
     "Time push-pull alone, and check every element"},
    {kProfile, "profile", v1::Assignment::TASK_PROFILE, false,
     "Record a model's timeline, for --profile to replay"},
    {kPredict, "predict", v1::Assignment::TASK_MEASURE, true,
     "Simulate a comparison on a cluster that you do not have"},
    {kServer, "server", v1::Assignment::TASK_UNSPECIFIED, false,
     "Run one dedicated shard of a job whose workers were started by hand"},
    {kTracker, "tracker", v1::Assignment::TASK_UNSPECIFIED, false,
     "Connect processes started by hand in spanning trees, as Vowpal Wabbit's daemon does"},
    {kServe, "serve", v1::Assignment::TASK_UNSPECIFIED, false,
     "Run comparisons for others, one at a time, and keep their results"},
    {kSubmit, "submit", v1::Assignment::TASK_MEASURE, true, "Have the service run a comparison"},
    {kJobs, "jobs", v1::Assignment::TASK_UNSPECIFIED, false,
     "List, show, watch or cancel the service's jobs"},
});

// A command line that was understood.
struct Request {
  const CommandInfo* command = nullptr;
  v1::Job job;  // With every default that does not depend on the machine or the data.
  std::vector<std::string_view> given_flags;  // The names of those on the command line.
  std::vector<std::string> notes;             // To tell the user before the command starts.
  std::string listen;
  bool json = false;
  bool dry_run = false;
  absl::Duration metrics_linger;
  // The flags of the token and of TLS stand for these variables, and so are in no job or result.
  std::map<std::string, std::string> environment;

  // Of the service and its clients.
  std::vector<std::string> allowed_folders;
  bool allows_commands = false;
  int most_queued = 0;
  std::string service;
  bool detach = false;
  int64_t job_to_show = 0;
  int64_t job_to_watch = 0;
  int64_t job_to_cancel = 0;
};

// A flag sets the field of its name in the job, or in the job's sweep where that has the field and
// the command sweeps. A flag whose default differs between commands has a row for each.
struct Flag {
  std::string_view name;
  unsigned commands;
  ValueType type;
  std::string_view default_value;  // Empty where there is none, or `help` describes it.
  std::string_view help;
  // Stores a flag that is not a field of the job.
  void (*store)(const std::string& value, Request& request) = nullptr;
  bool is_list = false;    // Of such a flag; `store` then gets each value.
  bool is_single = false;  // It takes one value, although the command sweeps.
};

// Whether the job's hosts are those of the lab, or a prediction's.
inline bool IsInLab(const Request& request) {
  return request.command->command == kPredict || !request.job.link().empty() ||
         !request.job.sweep().link().empty();
}

// The flag of the words after "--". Only a file gives it by name.
inline constexpr std::string_view kCommandFlag = "command";

std::span<const Flag> Flags();

// Null if none of `commands` has the flag.
const Flag* FindFlag(std::string_view name, unsigned commands);

// What to say of a name that is not a flag of `command`, each name written after `prefix`.
std::string ExplainUnknownFlag(std::string_view name, const CommandInfo& command,
                               std::string_view prefix);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_FLAGS_H_
