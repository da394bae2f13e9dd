#include "cli/graph_settings.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"
#include "worker/graph/synthetic_graph.h"

namespace gradsync {
namespace {

// Those of the reference on Cora.
constexpr auto kGraphDefaults = std::to_array<std::pair<std::string_view, const char*>>(
    {{"optimizer", "adam"}, {"weight-decay", "5e-4"}, {"steps", "200"}});

constexpr auto kSizeFlags = std::to_array<std::string_view>({"nodes", "edges"});

bool Says(const Settings& settings, std::string_view name, std::string_view word) {
  return settings.contains(name) && settings.at(name).values.size() == 1 &&
         absl::EqualsIgnoreCase(settings.at(name).values[0], word);
}

// A file may be the record of another model's run, so only the command line is held to this.
absl::Status Drop(std::span<const std::string_view> names, std::string_view why,
                  std::span<const Setting> given, Settings& settings) {
  for (const Setting& setting : given) {
    if (std::ranges::count(names, setting.flag->name) > 0)
      return absl::InvalidArgumentError(absl::StrCat(setting.origin, why));
  }
  for (const std::string_view name : names) settings.erase(name);
  return absl::OkStatus();
}

// In the job itself, or among its sweep's choices.
template <typename Choices>
bool HasOther(std::string_view own, const Choices& choices, std::string_view usual) {
  return (!own.empty() && own != usual) || std::ranges::count(choices, usual) < choices.size();
}

}  // namespace

absl::Status FitToModel(const CommandInfo& command, std::span<const Setting> given,
                        Settings& settings) {
  const auto is_given = [&](std::string_view name) {
    return std::ranges::any_of(given, [&](const Setting& s) { return s.flag->name == name; });
  };
  if (!Says(settings, "model", kGraphModel)) {
    // The file's may have been a graph's.
    const bool replaces_model = is_given("model") || is_given("profile");
    if (replaces_model && !is_given("eval-every") && !settings.contains("target-accuracy"))
      settings.erase("eval-every");
    return Drop(kGraphFlags, " is for graphs; give --model graphsage", given, settings);
  }
  // The file's were chosen for its nodes.
  if (is_given("nodes") && !is_given("edges")) settings.erase("edges");
  if (FindFlag("layers", command.command) == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrCat(command.name, " cannot take --model graphsage, as a profile has no boundary ",
                     "traffic; compare runs it in the lab, with --link"));
  }
  RETURN_IF_ERROR(Drop(kUnusedInGraph, " has no meaning for a graph, all of which is in each step",
                       given, settings));
  if (settings.contains("data") && !Says(settings, "data", "synthetic")) {
    RETURN_IF_ERROR(
        Drop(kSizeFlags, " sizes the synthetic graph; leave it or --data out", given, settings));
  }
  for (const auto& [name, value] : kGraphDefaults) {
    const auto setting = settings.find(name);
    if (setting != settings.end() && setting->second.origin.empty())
      setting->second.values = {value};
  }
  settings.try_emplace("eval-every", Setting{FindFlag("eval-every", command.command), {"1"}});
  return absl::OkStatus();
}

absl::Status CheckGraphJob(const v1::Job& job) {
  const v1::Sweep& sweep = job.sweep();
  if (job.has_edges() && job.edges() > MostSyntheticEdges(job.nodes())) {
    return absl::InvalidArgumentError(absl::StrCat("a synthetic graph of ", job.nodes(),
                                                   " nodes has at most ",
                                                   MostSyntheticEdges(job.nodes()), " --edges"));
  }
  if (job.smoothing() > 0 && !HasOther(job.pipeline(), sweep.pipeline(), "off"))
    return absl::InvalidArgumentError("--smoothing averages stale values; give --pipeline on");
  if (HasOther(job.precision(), sweep.precision(), "fp32"))
    return absl::InvalidArgumentError("a graph model computes in fp32; leave --precision out");
  if (HasOther(job.staleness(), sweep.staleness(), "none")) {
    return absl::InvalidArgumentError(
        "a graph's workers wait for each other at every layer, so cannot have --staleness; "
        "--pipeline on is what makes them stale");
  }
  return absl::OkStatus();
}

}  // namespace gradsync
