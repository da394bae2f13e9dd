#include "cli/graph_settings.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "runtime/job_options.h"
#include "worker/graph/synthetic_graph.h"

namespace gradsync {
namespace {

// Those of the reference on Cora.
constexpr auto kGraphDefaults = std::to_array<std::pair<std::string_view, const char*>>(
    {{"optimizer", "adam"}, {"weight-decay", "5e-4"}, {"steps", "200"}});

// In the job itself, or among its sweep's choices.
template <typename Choices>
bool HasOther(std::string_view own, const Choices& choices, std::string_view usual) {
  return (!own.empty() && own != usual) || std::ranges::count(choices, usual) < choices.size();
}

}  // namespace

void SetGraphDefaults(Settings& settings) {
  const auto model = settings.find("model");
  if (model == settings.end() || !absl::EqualsIgnoreCase(model->second.values[0], kGraphModel))
    return;
  for (const auto& [name, value] : kGraphDefaults) {
    const auto setting = settings.find(name);
    if (setting != settings.end() && setting->second.origin.empty())
      setting->second.values = {value};
  }
  settings.try_emplace("eval-every", Setting{FindFlag("eval-every", kTrain), {"1"}});
}

absl::Status CheckGraphJob(const v1::Job& job, const CommandInfo& command) {
  if (FindFlag("layers", command.command) == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrCat(command.name, " cannot take --model graphsage, as a profile has no boundary ",
                     "traffic; compare runs it in the lab, with --link"));
  }
  const v1::Sweep& sweep = job.sweep();
  if (job.has_edges() && job.edges() > MostSyntheticEdges(job.nodes())) {
    return absl::InvalidArgumentError(absl::StrCat("a synthetic graph of ", job.nodes(),
                                                   " nodes has at most ",
                                                   MostSyntheticEdges(job.nodes()), " --edges"));
  }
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
