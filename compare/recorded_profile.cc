#include "compare/recorded_profile.h"

#include <cmath>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/units.h"
#include "compare/statistics.h"
#include "job/job.h"
#include "job/profile.h"
#include "runtime/warm_up.h"

namespace gradsync {

namespace {

v1::Profile LayersFromTrace(const Job& job, const v1::RankResult& rank) {
  const int64_t warm_up = WarmUpSteps(job.steps.value_or(0));
  std::map<std::pair<int, v1::Trace::Kind>, std::vector<double>> nanoseconds;
  for (const v1::Trace::Span& span : rank.trace().spans()) {
    if (span.step() >= warm_up)
      nanoseconds[{span.stage(), span.kind()}].push_back(span.duration_ns());
  }

  v1::Profile profile;
  profile.set_model(ModelNameOf(job.workload));
  profile.set_precision(rank.precision());
  for (int stage = 0; stage < rank.trace().stages_size(); ++stage) {
    const auto milliseconds = [&](v1::Trace::Kind kind) {
      return std::round(Mean(nanoseconds[{stage, kind}]) / 1e3) / 1e3;
    };
    v1::Profile::Layer& layer = *profile.add_layers();
    layer.set_name(rank.trace().stages(stage).name());
    layer.set_forward_ms(milliseconds(v1::Trace::KIND_FORWARD));
    layer.set_backward_ms(milliseconds(v1::Trace::KIND_BACKWARD));
    layer.set_update_ms(milliseconds(v1::Trace::KIND_UPDATE));
    *layer.mutable_elements() = rank.trace().stages(stage).elements();
  }
  return profile;
}

// A program gives the type of every tensor. Most models have only one, which is then stated once.
void StateCommonTypeOnce(v1::Profile& profile) {
  std::set<std::string> types;
  for (const v1::Profile::Layer& layer : profile.layers()) {
    types.insert(layer.gradient_types().begin(), layer.gradient_types().end());
  }
  if (types.size() != 1) return;
  profile.set_gradient_type(*types.begin());
  for (v1::Profile::Layer& layer : *profile.mutable_layers()) layer.clear_gradient_types();
}

}  // namespace

absl::StatusOr<v1::Profile> RecordedProfile(const Job& job, const v1::RankResult& rank,
                                            const v1::Environment& environment) {
  const bool has_own_loop = TraitsOf(job.workload).has_own_loop;
  const int64_t steps = job.steps.value_or(0);
  if (has_own_loop && !rank.has_profile()) {
    return absl::FailedPreconditionError(
        rank.overlap().empty()
            ? "the program recorded no layers; it must train a model with gradsync.torch"
            : absl::StrFormat("the program ended after %d of the %d steps; give fewer --steps",
                              rank.step_seconds_size(), steps));
  }
  v1::Profile profile = has_own_loop ? rank.profile() : LayersFromTrace(job, rank);
  StateCommonTypeOnce(profile);
  profile.set_format(kProfileFormat);
  if (const auto batch_size = BatchSizeOf(job.workload)) profile.set_batch_size(*batch_size);
  if (!rank.overlap().empty()) profile.set_overlap(rank.overlap());
  profile.set_device(rank.gpu().empty() ? "cpu" : "cuda");
  profile.set_note(
      absl::StrFormat("Measured with %s on %s, with %s: the mean of %s.", rank.framework(),
                      rank.gpu().empty() ? environment.cpu() : rank.gpu(),
                      Plural(job.threads, "thread"), Plural(steps - WarmUpSteps(steps), "step")));
  const double bytes = GradientBytesOf(profile, Compression::kNone);
  if (has_own_loop && rank.gradient_bytes() > 1.05 * bytes + 4096) {
    absl::StrAppendFormat(profile.mutable_note(),
                          " The program sums %s a step, but a replay sends only these layers' %s.",
                          FormatBytes(rank.gradient_bytes()), FormatBytes(bytes));
  }
  return profile;
}

}  // namespace gradsync
