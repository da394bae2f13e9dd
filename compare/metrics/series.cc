#include "compare/metrics/series.h"

#include <xxhash.h>

#include <algorithm>
#include <filesystem>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/job_options.h"

namespace gradsync {
namespace {

template <typename Builder>
auto& FamilyOf(Builder builder, const MetricName& metric, const prometheus::Labels& labels,
               prometheus::Registry& registry) {
  return builder.Name(absl::StrCat("gradsync_", metric.name))
      .Help(metric.help)
      .Labels(labels)
      .Register(registry);
}

// What else keeps two runs' figures from being compared, in words that leave out the usual.
std::string SetupOf(const v1::Job& job) {
  std::vector<std::string> words;
  if (job.has_step_time())
    words.push_back("step-" + absl::FormatDuration(FromProto(job.step_time())));
  if (IsGraph(job)) {
    words.push_back(
        absl::StrCat("nodes-", job.nodes(), " layers-", job.layers(), " hidden-", job.hidden()));
    if (job.partition() == "random") words.emplace_back("random-partition");
    if (IsPipelined(job)) words.emplace_back("pipelined");
  } else if (job.has_global_batch_size()) {
    words.push_back(absl::StrCat("global-batch-", job.global_batch_size()));
  } else if (RunsProgram(job) ? job.has_batch_size()
                              : !job.model().empty() && job.batch_size() != 32) {
    words.push_back(absl::StrCat("batch-", job.batch_size()));
  }
  if (PassesOf(job) > 1) words.push_back(absl::StrCat("accumulate-", job.accumulate()));
  if (job.has_clip_norm()) words.emplace_back("clipped");
  if (job.device() == "cuda") words.emplace_back("cuda");
  if (!job.precision().empty() && job.precision() != "fp32") words.push_back(job.precision());
  if (CompressionOf(job) != Compression::kNone) words.push_back("wire-" + job.compression());
  if (ServerOptimizerOf(job)) words.push_back("stale-" + job.staleness());
  if (job.workers_per_host() > 1)
    words.push_back(absl::StrCat("per-host-", job.workers_per_host()));
  if (job.has_hosts_per_rack()) words.push_back(absl::StrCat("per-rack-", job.hosts_per_rack()));
  if (job.has_uplink()) words.push_back("uplink-" + job.uplink());
  if (job.has_straggler()) words.push_back("straggler-" + job.straggler());
  if (job.jitter() > 0) words.push_back(absl::StrCat("jitter-", job.jitter()));
  if (job.threads() > 1) words.push_back(absl::StrCat("threads-", job.threads()));
  if (job.deterministic()) words.emplace_back("deterministic");
  if (!job.hostfile().empty()) words.emplace_back("hosts");
  if (job.transport() == "tcp" && job.link().empty()) words.emplace_back("tcp");
  return absl::StrJoin(words, " ");
}

// Its arguments may hold secrets, so they only tell it from others by a digest.
std::string ProgramLabel(const v1::Job& job) {
  const auto is_script = [](const std::string& word) { return word.ends_with(".py"); };
  const auto script = std::ranges::find_if(job.command(), is_script);
  const std::filesystem::path file = script != job.command().end() ? *script : job.command(0);
  const std::string words = absl::StrJoin(job.command(), "\n");
  return absl::StrFormat("%s-%04x", file.filename().string(),
                         XXH3_64bits(words.data(), words.size()) & 0xffff);
}

}  // namespace

prometheus::Labels LabelsOf(const v1::Job& job) {
  prometheus::Labels labels = {
      {"mode", job.mode()},       {"workers", absl::StrCat(job.workers())},
      {"servers", job.servers()}, {"algorithm", job.algorithm()},
      {"overlap", job.overlap()}, {"link", job.link()},
      {"setup", SetupOf(job)},
  };
  if (!job.model().empty()) labels.insert({{"model", job.model()}, {"source", "measured"}});
  if (RunsProgram(job)) labels.insert({{"model", ProgramLabel(job)}, {"source", "measured"}});
  if (!job.profile().empty()) {
    labels.insert(
        {{"model", std::filesystem::path(job.profile()).filename()}, {"source", "replayed"}});
  }
  std::erase_if(labels, [](const auto& label) { return label.second.empty(); });
  return labels;
}

prometheus::Gauge& SeriesSet::Gauge(const MetricName& metric, const prometheus::Labels& more) {
  return FamilyOf(prometheus::BuildGauge(), metric, labels_, registry_).Add(more);
}

prometheus::Counter& SeriesSet::Counter(const MetricName& metric, const prometheus::Labels& more) {
  return FamilyOf(prometheus::BuildCounter(), metric, labels_, registry_).Add(more);
}

prometheus::Histogram& SeriesSet::Histogram(const MetricName& metric,
                                            const std::vector<double>& bounds) {
  return FamilyOf(prometheus::BuildHistogram(), metric, labels_, registry_).Add({}, bounds);
}

void SeriesSet::AddTo(std::vector<prometheus::MetricFamily>& families) const {
  for (prometheus::MetricFamily& family : registry_.Collect()) {
    const auto known = std::ranges::find(families, family.name, &prometheus::MetricFamily::name);
    if (known == families.end()) {
      families.push_back(std::move(family));
    } else {
      std::ranges::move(family.metric, std::back_inserter(known->metric));
    }
  }
}

}  // namespace gradsync
