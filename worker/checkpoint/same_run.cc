#include "worker/checkpoint/same_run.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "runtime/job_options.h"

namespace gradsync {
namespace {

using google::protobuf::FieldDescriptor;

constexpr std::string_view kSynthetic = "synthetic";

// These fields never tell two runs apart. The first three are paths, whose contents do.
constexpr auto kIgnoredFields = std::to_array<std::string_view>(
    {"data", "profile", "hostfile", "out", "trace", "metrics_listen", "checkpoint_every", "resume",
     "max_restarts", "repeats", "timeout"});

// No checkpoint is of use to a job that differs in one of these fields.
constexpr auto kFixedFields = std::to_array<std::string_view>({"model", "seed", "optimizer"});

// These fields say where, how fast and for how long a job trains, but not what a step computes.
constexpr auto kTimingFields = std::to_array<std::string_view>(
    {"mode",           "workers",   "servers",       "algorithm",
     "overlap",        "transport", "deterministic", "threads",
     "coordinator",    "interface", "device",        "link",
     "shrink",         "uplink",    "partition",     "workers_per_host",
     "hosts_per_rack", "straggler", "jitter",        "baseline",
     "steps",          "epochs"});

// Any field that no list has is a hyperparameter, which may change only for steps still to come.
bool Matters(std::string_view field, Reuse reuse) {
  const auto is_in = [&](const auto& fields) { return std::ranges::count(fields, field) > 0; };
  if (is_in(kIgnoredFields)) return false;
  if (is_in(kFixedFields)) return true;
  return is_in(kTimingFields) ? reuse == Reuse::kTimings : reuse != Reuse::kCheckpoint;
}

// Returns the value as a user would write it, or the field's default if it is not set.
std::string ValueOf(const v1::Job& job, const FieldDescriptor& field) {
  const google::protobuf::Reflection& fields = *v1::Job::GetReflection();
  if (field.message_type() == google::protobuf::Duration::descriptor()) {
    google::protobuf::Duration duration;
    duration.CopyFrom(fields.GetMessage(job, &field));
    return absl::FormatDuration(FromProto(duration));
  }
  std::vector<std::string> words(field.is_repeated() ? fields.FieldSize(job, &field) : 1);
  for (int i = 0; i < std::ssize(words); ++i) {
    if (field.type() != FieldDescriptor::TYPE_STRING) {
      google::protobuf::TextFormat::PrintFieldValueToString(
          job, &field, field.is_repeated() ? i : -1, &words[i]);
    } else {
      words[i] = field.is_repeated() ? fields.GetRepeatedString(job, &field, i)
                                     : fields.GetString(job, &field);
    }
  }
  return absl::StrJoin(words, " ");
}

std::string Difference(std::string_view name, std::string_view earlier, std::string_view now) {
  return absl::StrCat(name, " ", earlier.empty() ? "(none)" : earlier, ", not ",
                      now.empty() ? "(none)" : now);
}

// Clears the fields of `job` whose difference from `other` has no effect.
v1::Job WithoutIdleFields(v1::Job job, const v1::Job& other, Reuse reuse) {
  if (job.optimizer() == "adam") job.clear_momentum();
  if (!job.profile().empty() && job.jitter() == 0) job.clear_seed();
  if (job.layers() == 1) {
    job.clear_hidden();
    job.clear_dropout();
  }
  if (reuse == Reuse::kTimings) return job;
  if (!IsStale(job)) job.clear_staleness();
  if (GlobalBatchOf(job) == GlobalBatchOf(other)) {
    job.clear_batch_size();
    job.clear_global_batch_size();
    job.clear_accumulate();
  }
  // The seed of a synthetic graph chooses the graph, which may change.
  if (reuse == Reuse::kCheckpoint && IsGraph(job) && job.data() == kSynthetic &&
      other.data() == kSynthetic) {
    job.clear_seed();
  }
  return job;
}

// What a flag names, and the fingerprint of its content. Either may be empty.
struct Input {
  std::string_view path;
  std::string_view content;
};

std::optional<std::string> DifferentInput(std::string_view flag, Input earlier, Input now,
                                          Reuse reuse) {
  const auto is_file = [](Input input) { return !input.path.empty() && input.path != kSynthetic; };
  const bool are_files = is_file(earlier) && is_file(now);
  if (are_files && !earlier.content.empty() && !now.content.empty()) {
    if (earlier.content == now.content) return std::nullopt;
    return absl::StrCat(flag, " ", earlier.path,
                        earlier.path == now.path
                            ? " before its content changed"
                            : absl::StrCat(", whose content differs from that of ", now.path));
  }
  // A checkpoint without a fingerprint must stay usable after its data has moved.
  if (earlier.path == now.path || (are_files && reuse != Reuse::kTimings)) return std::nullopt;
  return Difference(flag, earlier.path, now.path);
}

}  // namespace

std::vector<std::string> DifferentSettings(const v1::Job& earlier, const v1::Job& now,
                                           Reuse reuse) {
  // Many defaults follow from the model, and would only bury this difference.
  if (earlier.model() != now.model()) return {Difference("--model", earlier.model(), now.model())};
  const v1::Job before = WithoutIdleFields(earlier, now, reuse);
  const v1::Job after = WithoutIdleFields(now, earlier, reuse);
  std::vector<std::string> differences;
  for (int i = 0; i < v1::Job::descriptor()->field_count(); ++i) {
    const FieldDescriptor& field = *v1::Job::descriptor()->field(i);
    if (!Matters(field.name(), reuse)) continue;
    const std::string old_value = ValueOf(before, field);
    const std::string new_value = ValueOf(after, field);
    if (old_value == new_value) continue;
    const std::string name =
        field.number() == v1::Job::kCommandFieldNumber
            ? "the command"
            : absl::StrCat("--", absl::StrReplaceAll(field.name(), {{"_", "-"}}));
    differences.push_back(Difference(name, old_value, new_value));
  }
  return differences;
}

std::vector<std::string> DifferentInputs(const v1::Job& earlier, const v1::Inputs& earlier_inputs,
                                         const v1::Job& now, const v1::Inputs& inputs,
                                         Reuse reuse) {
  std::vector<std::string> differences;
  const auto compare = [&](std::string_view flag, Input before, Input after) {
    if (std::optional<std::string> difference = DifferentInput(flag, before, after, reuse))
      differences.push_back(*std::move(difference));
  };
  // A graph model has no position in its data. It goes on with another graph, and warns.
  if (reuse != Reuse::kCheckpoint || !IsGraph(now))
    compare("--data", {earlier.data(), earlier_inputs.data()}, {now.data(), inputs.data()});
  if (reuse != Reuse::kTimings) return differences;
  compare("--profile", {earlier.profile(), earlier_inputs.profile()},
          {now.profile(), inputs.profile()});
  compare("--hostfile", {earlier.hostfile(), earlier_inputs.hosts()},
          {now.hostfile(), inputs.hosts()});
  const auto& files = earlier_inputs.program_files();
  for (const auto& [word, checksum] :
       std::map<std::string, std::string>(files.begin(), files.end())) {
    const auto file = inputs.program_files().find(word);
    if (file == inputs.program_files().end() || file->second != checksum)
      differences.push_back(absl::StrCat(word, " before its content changed"));
  }
  return differences;
}

std::vector<std::string> DifferentMachine(const v1::Machine& earlier, const v1::Machine& now) {
  const auto describe = [](const v1::Machine& machine) {
    return absl::StrCat(machine.cores(), machine.cores() == 1 ? " core of " : " cores of ",
                        machine.cpu());
  };
  if (describe(earlier) != describe(now))
    return {Difference("another machine, with", describe(earlier), describe(now))};
  // A reboot keeps the host's name, and a new container keeps the boot's id.
  if (earlier.host().empty() || now.host().empty() || earlier.host() == now.host() ||
      earlier.boot_id() == now.boot_id()) {
    return {};
  }
  return {Difference("another machine,", earlier.host(), now.host())};
}

std::string JoinDifferences(const std::vector<std::string>& differences) {
  return absl::StrJoin(differences, ", and of ");
}

absl::Status CheckSameTraining(const v1::Checkpoint& saved, const v1::Job& job,
                               const v1::Inputs& inputs) {
  const auto refuse = [](const auto&... why) {
    return absl::FailedPreconditionError(absl::StrCat(why...));
  };
  const v1::Job& earlier = saved.job();
  const auto differences_for = [&](Reuse reuse) {
    std::vector<std::string> differences = DifferentSettings(earlier, job, reuse);
    if (earlier.model() != job.model()) return differences;
    for (std::string& input : DifferentInputs(earlier, saved.inputs(), job, inputs, reuse))
      differences.push_back(std::move(input));
    return differences;
  };
  if (const auto differences = differences_for(Reuse::kCheckpoint); !differences.empty()) {
    return refuse("it is of ", JoinDifferences(differences), "; give the same, or another --out");
  }
  if (earlier.layers() != job.layers() || (job.layers() > 1 && earlier.hidden() != job.hidden()))
    return refuse("it is of --layers ", earlier.layers(), " --hidden ", earlier.hidden());
  // Only fp16 has a loss scale.
  if ((earlier.precision() == "fp16") != (job.precision() == "fp16"))
    return refuse("a run cannot change to or from --precision fp16");
  // The steps that it has taken would stand for another number of epochs.
  if (job.epochs() > 0 && !IsGraph(job) && GlobalBatchOf(earlier) != GlobalBatchOf(job)) {
    return refuse("with --epochs a step must keep its size; give --global-batch-size ",
                  GlobalBatchOf(earlier), ", or --steps");
  }
  if (saved.step() > job.steps()) return refuse("it is beyond this job's ", job.steps(), " steps");
  if (saved.step() < job.steps()) return absl::OkStatus();
  const std::vector<std::string> differences = differences_for(Reuse::kFinalCheckpoint);
  if (differences.empty()) return absl::OkStatus();
  return refuse("it has taken all ", job.steps(), " steps, and is of ",
                JoinDifferences(differences),
                "; give more --steps to go on with these flags, or another --out to start afresh");
}

}  // namespace gradsync
