#include "compare/metrics/live_series.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/job_options.h"

namespace gradsync {
namespace {

constexpr MetricName kActive = {"launch_active", "1 while this configuration runs, else 0."};
constexpr MetricName kLoss = {"loss", "The latest step's mean loss over all workers."};
constexpr MetricName kStep = {"step_duration_seconds", "From one step's start to the next's."};
constexpr MetricName kSamples = {"samples_total", "Samples that a rank has trained on."};
constexpr MetricName kCompute = {"compute_seconds_total", "A rank's time in steps, not waiting."};
constexpr MetricName kWait = {"wait_seconds_total", "A rank's time spent waiting for means."};
constexpr MetricName kSent = {"sent_bytes_total", "Payload that has left a worker's process."};
constexpr MetricName kReceived = {"received_bytes_total",
                                  "Payload that has reached a worker's process."};
constexpr MetricName kSummed = {"shard_summed_bytes_total",
                                "Workers' copies that a shard has added."};
constexpr MetricName kQueue = {"shard_queue_bytes",
                               "A shard's recent peak of sums that lacked a copy."};

// From a small model's 0.1 ms to a large one's minutes, finely enough for a quantile to show a
// slowdown of a half.
std::vector<double> StepBounds() {
  std::vector<double> bounds;
  for (const double tenth_of_milliseconds : {1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6}) {
    for (const double times : {1.0, 1.5, 2.0, 3.0, 5.0, 7.0}) {
      bounds.push_back(times * tenth_of_milliseconds / 1e4);
    }
  }
  return bounds;
}

double Sum(const google::protobuf::RepeatedField<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

}  // namespace

LiveSeries::LiveSeries(const v1::Job& job, int timed_rank, SeriesSet& series)
    : batch_size_(1.0 * GlobalBatchOf(job) / std::max(1, job.workers())),
      shrink_(ShrinkOf(job)),
      timed_rank_(timed_rank),
      series_(series) {
  series_.Gauge(kActive).Set(1);
}

LiveSeries::~LiveSeries() { series_.Gauge(kActive).Set(0); }

bool LiveSeries::Add(const v1::Pulse& pulse) {
  bool advanced = !pulse.news().step_seconds().empty();
  if (!pulse.server()) AddSteps(pulse);
  if (pulse.has_shard()) {
    const prometheus::Labels shard = {{"shard", absl::StrCat(pulse.index())}};
    advanced |= CountBytes(series_.Counter(kSummed, shard), pulse.shard().summed_bytes());
    series_.Gauge(kQueue, shard).Set(1.0 * pulse.shard().peak_queued_bytes() * shrink_);
  }
  return advanced;
}

void LiveSeries::SetLoss(double loss) { series_.Gauge(kLoss).Set(loss); }

void LiveSeries::AddSteps(const v1::Pulse& pulse) {
  const v1::RankResult& news = pulse.news();
  const prometheus::Labels rank = {{"rank", absl::StrCat(pulse.index())}};
  const double wait_seconds = Sum(news.exposed_comm_seconds());
  if (batch_size_ > 0)
    series_.Counter(kSamples, rank).Increment(1.0 * news.step_seconds_size() * batch_size_);
  series_.Counter(kCompute, rank).Increment(Sum(news.step_seconds()) - wait_seconds);
  series_.Counter(kWait, rank).Increment(wait_seconds);
  CountBytes(series_.Counter(kSent, rank), pulse.bytes_sent());
  CountBytes(series_.Counter(kReceived, rank), pulse.bytes_received());
  if (pulse.index() != timed_rank_) return;
  prometheus::Histogram& steps = series_.Histogram(kStep, StepBounds());
  for (const double seconds : news.step_seconds()) steps.Observe(seconds);
}

bool LiveSeries::CountBytes(prometheus::Counter& counter, int64_t total) {
  const double gained = 1.0 * total - std::exchange(counted_bytes_[&counter], total);
  counter.Increment(gained * shrink_);
  return gained > 0;
}

}  // namespace gradsync
