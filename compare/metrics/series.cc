#include "compare/metrics/series.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <iterator>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "compare/plan.h"
#include "google/protobuf/text_format.h"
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

// The fields that LabelsOf and SetupOf name in their own way.
constexpr auto kLabelledFields =
    std::to_array<std::string_view>({"mode",           "workers",
                                     "servers",        "algorithm",
                                     "overlap",        "link",
                                     "model",          "data",
                                     "profile",        "command",
                                     "directory",      "hostfile",
                                     "step_time",      "nodes",
                                     "layers",         "hidden",
                                     "partition",      "pipeline",
                                     "batch_size",     "global_batch_size",
                                     "accumulate",     "device",
                                     "precision",      "compression",
                                     "staleness",      "workers_per_host",
                                     "hosts_per_rack", "uplink",
                                     "straggler",      "jitter",
                                     "threads",        "deterministic",
                                     "transport"});

// These say how long, at what scale and against what a configuration is measured, and where its
// ranks meet. Several follow from the worker count, and would cut a curve into single points.
constexpr auto kFieldsOfMeasuring =
    std::to_array<std::string_view>({"steps", "epochs", "repeats", "target_accuracy", "eval_every",
                                     "shrink", "baseline", "timeout", "coordinator"});

bool IsUsual(std::string_view word, const v1::Job& job) {
  constexpr auto kUsual = std::to_array<std::string_view>(
      {"lr-0.01", "momentum-0.9", "lr-schedule-constant", "dropout-0.5", "smoothing-0"});
  return std::ranges::count(kUsual, word) > 0 ||
         word == (IsGraph(job) ? "optimizer-adam" : "optimizer-sgd") ||
         word == (IsGraph(job) ? "weight-decay-0.0005" : "weight-decay-0");
}

// Adds a word such as "edges-4000" for each remaining field, so that a new field of the job tells
// runs apart without a change here.
void AddOtherFields(v1::Job job, std::vector<std::string>& words) {
  ClearOutputs(job);
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  v1::Job::GetReflection()->ListFields(job, &fields);
  for (const google::protobuf::FieldDescriptor* field : fields) {
    if (std::ranges::count(kLabelledFields, field->name()) > 0 ||
        std::ranges::count(kFieldsOfMeasuring, field->name()) > 0) {
      continue;
    }
    std::string word = absl::StrReplaceAll(field->name(), {{"_", "-"}});
    const int count = field->is_repeated() ? v1::Job::GetReflection()->FieldSize(job, field) : 1;
    for (int i = 0; i < count; ++i) {
      std::string value;
      google::protobuf::TextFormat::PrintFieldValueToString(job, field,
                                                            field->is_repeated() ? i : -1, &value);
      absl::StrAppend(&word, "-", absl::StrReplaceAll(value, {{"\"", ""}, {"\n", ""}, {" ", ""}}));
    }
    if (!IsUsual(word, job)) words.push_back(std::move(word));
  }
}

std::string ShortDigest(std::string_view text) {
  return absl::StrFormat("%06x", XXH3_64bits(text.data(), text.size()) & 0xffffff);
}

// The same for "/data/cats", "/data/./cats" and "/data/cats/".
std::filesystem::path NormalPath(const std::string& text) {
  const std::filesystem::path path = std::filesystem::path(text).lexically_normal();
  return path.has_filename() ? path : path.parent_path();
}

// Anyone may read the metrics, so they tell paths apart by a digest.
void AddInputs(const v1::Job& job, std::vector<std::string>& words) {
  const auto digest = [](const std::string& path) {
    return ShortDigest(NormalPath(path).native());
  };
  if (!job.data().empty() && job.data() != "synthetic") {
    words.push_back(
        absl::StrCat("data-", NormalPath(job.data()).filename().native(), "-", digest(job.data())));
  }
  if (job.profile().starts_with('/')) words.push_back("profile-" + digest(job.profile()));
  if (job.hostfile().starts_with('/')) words.push_back("hostfile-" + digest(job.hostfile()));
  // The four digits of `model` are too few for the hundreds of runs of one script that are kept.
  if (RunsProgram(job)) {
    words.push_back("program-" +
                    ShortDigest(absl::StrCat(NormalPath(job.directory()).native(), "\n",
                                             absl::StrJoin(job.command(), "\n"))));
  }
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
  AddOtherFields(job, words);
  AddInputs(job, words);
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
