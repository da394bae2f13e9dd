#include "compare/axes.h"

#include <algorithm>
#include <array>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/job_options.h"

namespace gradsync {
namespace {

using google::protobuf::FieldDescriptor;

// A choice that can be swept: a field that Job has once and Sweep has repeated.
struct Axis {
  std::string_view field;
  std::string_view mode;     // The only one that it multiplies; empty for both.
  std::string_view unnamed;  // The value that run ids leave out.
  std::string_view prefix;   // Around any other value in a run id.
  std::string_view suffix;
};

// In the order of a run id's parts. The mode comes before the axes that depend on it.
constexpr auto kAxes = std::to_array<Axis>({
    {.field = "mode"},
    {.field = "workers", .prefix = "-", .suffix = "w"},
    {.field = "servers", .mode = "ps", .unnamed = "colocated", .prefix = "-", .suffix = "s"},
    {.field = "algorithm", .mode = "allreduce", .unnamed = "auto", .prefix = "-"},
    {.field = "staleness", .mode = "ps", .unnamed = "none", .prefix = "-stale-"},
    {.field = "overlap", .unnamed = "full", .prefix = "-ov-"},
    {.field = "precision", .unnamed = "fp32", .prefix = "-"},
    {.field = "compression", .unnamed = "none", .prefix = "-wire-"},
    {.field = "pipeline", .unnamed = "off", .prefix = "-pipeline-"},
    {.field = "link", .prefix = "-"},
});

const FieldDescriptor* JobField(const Axis& axis) {
  return v1::Job::descriptor()->FindFieldByName(axis.field);
}

// Gives `job` once for each of the sweep's choices on one axis.
std::vector<v1::Job> Multiply(v1::Job job, const v1::Sweep& sweep, const Axis& axis) {
  const FieldDescriptor* field = JobField(axis);
  const FieldDescriptor* choices = v1::Sweep::descriptor()->FindFieldByName(axis.field);
  const auto& to = *v1::Job::GetReflection();
  const auto& from = *v1::Sweep::GetReflection();
  if (!axis.mode.empty() && axis.mode != job.mode()) {
    to.ClearField(&job, field);
    return {job};
  }
  const int count = from.FieldSize(sweep, choices);
  std::vector<v1::Job> jobs(std::max(count, 1), job);
  for (int i = 0; i < count; ++i) {
    if (field->type() == FieldDescriptor::TYPE_STRING) {
      to.SetString(&jobs[i], field, from.GetRepeatedString(sweep, choices, i));
    } else {
      to.SetInt32(&jobs[i], field, from.GetRepeatedInt32(sweep, choices, i));
    }
  }
  return jobs;
}

}  // namespace

absl::Status CheckSweepSize(const v1::Sweep& sweep) {
  constexpr double kMostCombinations = 10'000;
  double combinations = 1;
  for (const Axis& axis : kAxes) {
    const FieldDescriptor* choices = v1::Sweep::descriptor()->FindFieldByName(axis.field);
    combinations *= std::max(1, v1::Sweep::GetReflection()->FieldSize(sweep, choices));
  }
  if (combinations <= kMostCombinations) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("the lists make %.0f combinations, and the most is %.0f; shorten them",
                      combinations, kMostCombinations));
}

std::vector<v1::Job> ExpandSweep(const v1::Job& job) {
  std::vector<v1::Job> jobs = {job};
  jobs[0].clear_sweep();
  for (const Axis& axis : kAxes) {
    for (v1::Job& partial : std::exchange(jobs, {})) {
      for (v1::Job& next : Multiply(std::move(partial), job.sweep(), axis)) {
        jobs.push_back(std::move(next));
      }
    }
  }
  // Each job says the overlap in force, which may make two of them the same.
  std::set<std::string> ids;
  for (v1::Job& each : std::exchange(jobs, {})) {
    if (NeedsAllMeans(each) && each.overlap() == "full") each.set_overlap("backward");
    if (!IsPipelined(each)) each.clear_smoothing();
    if (ids.insert(RunId(each)).second) jobs.push_back(std::move(each));
  }
  // Keeps the runs that one verdict compares side by side.
  std::ranges::stable_sort(jobs, {}, [&](const v1::Job& each) {
    return std::pair(std::ranges::find(job.sweep().link(), each.link()), each.workers());
  });
  return jobs;
}

std::string RunId(const v1::Job& job) {
  const auto& reflection = *v1::Job::GetReflection();
  std::string id;
  for (const Axis& axis : kAxes) {
    const FieldDescriptor* field = JobField(axis);
    const std::string value = field->type() == FieldDescriptor::TYPE_STRING
                                  ? reflection.GetString(job, field)
                                  : absl::StrCat(reflection.GetInt32(job, field));
    if (!value.empty() && value != axis.unnamed) {
      absl::StrAppend(&id, axis.prefix, value, axis.suffix);
    }
  }
  return id;
}

}  // namespace gradsync
