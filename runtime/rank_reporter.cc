#include "runtime/rank_reporter.h"

#include <algorithm>
#include <fstream>
#include <numeric>
#include <utility>

#include "core/clock.h"
#include "core/gpu/gpu.h"
#include "runtime/job_options.h"

namespace gradsync {
namespace {

constexpr absl::Duration kProgressPeriod = absl::Milliseconds(200);
constexpr int kStepsInProgressRate = 10;

// Of this program alone; getrusage would count the one that it replaced.
int64_t PeakRssBytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

v1::RankResult IdentityOf(const Joined& joined) {
  v1::RankResult identity;
  identity.set_rank(joined.store->rank());
  identity.set_host(HostName());
  identity.set_machine(MachineId());
  identity.set_host_cores(static_cast<int>(joined.machine_cpus.size()));
  return identity;
}

}  // namespace

RankReporter::RankReporter(const Joined& joined,
                           const std::function<void(const v1::Pulse&)>& on_pulse)
    : member_(joined.member),
      store_(*joined.store),
      warning_(joined.warning),
      connections_(joined.connections),
      identity_(IdentityOf(joined)),
      pulse_(identity_, store_, joined.own_shard) {
  member_->SetPulse([this, on_pulse] {
    v1::Pulse pulse = pulse_.Take();
    if (on_pulse) on_pulse(pulse);
    return pulse;
  });
}

void RankReporter::SendProgress(const v1::Progress& progress) {
  if (store_.rank() != 0) return;
  if (progress.done() != progress.total() && Now() - progress_sent_ < kProgressPeriod) return;
  progress_sent_ = Now();
  v1::ToCoordinator message;
  *message.mutable_report()->mutable_progress() = progress;
  member_->Send(message);
}

void RankReporter::SendResult(v1::RankResult result) {
  member_->SetPulse(nullptr);
  result.MergeFrom(identity_);
  if (const auto gpu = store_.gpu()) result.set_gpu(gpu->description());
  result.set_peak_rss_bytes(PeakRssBytes());
  RecordWires(connections_, ObserveWires(connections_, store_), result);
  if (!warning_.empty()) {
    v1::Notice& notice = *result.add_notices();
    notice.set_code("shared_memory");
    notice.set_message(warning_);
  }
  v1::ToCoordinator message;
  *message.mutable_report()->mutable_result() = std::move(result);
  member_->Send(message);
}

double RecentSamplesPerSecond(const v1::Job& job, const v1::RankResult& so_far) {
  const auto end = so_far.step_seconds().end();
  const int64_t recent = std::min(so_far.step_seconds_size(), kStepsInProgressRate);
  return recent * GlobalBatchOf(job) / std::accumulate(end - recent, end, 0.0);
}

}  // namespace gradsync
