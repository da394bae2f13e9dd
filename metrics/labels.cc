#include "metrics/labels.h"

#include <xxhash.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "job/setting_values.h"
#include "job/setup_words.h"

namespace gradsync {
namespace {

// Anyone may read the metrics, so paths and a program's arguments appear only as digests.
std::string ShortDigest(std::string_view text) {
  return absl::StrFormat("%06x", XXH3_64bits(text.data(), text.size()) & 0xffffff);
}

// The same for "/data/cats", "/data/./cats" and "/data/cats/".
std::filesystem::path NormalPath(const std::string& text) {
  const std::filesystem::path path = std::filesystem::path(text).lexically_normal();
  return path.has_filename() ? path : path.parent_path();
}

// Such as "hostfile-1f3a9c". Empty if the value is a name and not a path.
std::string PathWord(std::string_view prefix, const std::string& value) {
  if (!value.starts_with('/')) return "";
  return absl::StrCat(prefix, "-", ShortDigest(NormalPath(value).native()));
}

struct WorkloadLabels {
  std::string model;
  // These two are words of the label `setup`, or empty.
  std::string input;
  std::string program;
};

// For the built-in models. A bench exports no metrics.
WorkloadLabels LabelsOfKind(const Workload& workload) {
  const std::string data = InputOf(workload);
  return {.model = std::string(ModelNameOf(workload)),
          .input = PathWord("data-" + NormalPath(data).filename().native(), data)};
}

WorkloadLabels LabelsOfKind(const Replay& replay) {
  return {.model = std::filesystem::path(replay.profile).filename(),
          .input = PathWord("profile", replay.profile)};
}

WorkloadLabels LabelsOfKind(const UserProgram& program) {
  const auto is_script = [](const std::string& word) { return word.ends_with(".py"); };
  const auto script = std::ranges::find_if(program.command, is_script);
  const std::filesystem::path file = script != program.command.end() ? *script : program.command[0];
  const std::string command = absl::StrJoin(program.command, "\n");
  // The four digits of `model` are too few for the hundreds of runs of one script that are kept.
  return {
      .model = absl::StrFormat("%s-%04x", file.filename().string(),
                               XXH3_64bits(command.data(), command.size()) & 0xffff),
      .program = "program-" + ShortDigest(NormalPath(program.directory).native() + "\n" + command)};
}

}  // namespace

prometheus::Labels LabelsOf(const Job& job) {
  const WorkloadLabels workload =
      std::visit([](const auto& kind) { return LabelsOfKind(kind); }, job.workload);
  std::vector<std::string> setup = SetupWords(job);
  setup.insert(setup.end(),
               {workload.input, PathWord("hostfile", HostfileOf(job.placement)), workload.program});
  std::erase(setup, "");
  prometheus::Labels labels = {{"model", workload.model},
                               {"source", std::string(TraitsOf(job.workload).source)},
                               {"setup", absl::StrJoin(setup, " ")}};
  for (const char* name : {"mode", "workers", "servers", "algorithm", "overlap", "link"})
    labels[name] = TextOf(job, name);
  std::erase_if(labels, [](const auto& label) { return label.second.empty(); });
  return labels;
}

}  // namespace gradsync
