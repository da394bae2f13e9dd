#ifndef GRADSYNC_RUNTIME_RANK_REPORTER_H_
#define GRADSYNC_RUNTIME_RANK_REPORTER_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "proto/job.pb.h"
#include "proto/report.pb.h"
#include "runtime/join.h"
#include "runtime/pulse.h"

namespace gradsync {

// Sends the coordinator what one worker does: pulses from its creation on, progress, and a result.
class RankReporter {
 public:
  // `joined.store` must outlive it. `on_pulse` also gets each pulse, and may be null.
  explicit RankReporter(const Joined& joined,
                        const std::function<void(const v1::Pulse&)>& on_pulse = nullptr);
  ~RankReporter() { member_->SetPulse(nullptr); }

  PulseLog& pulse() { return pulse_; }

  // Sends only rank 0's, and only as often as someone could read it.
  void SendProgress(const v1::Progress& progress);

  // Adds who and where this rank is, and what carried its gradients. No pulse follows.
  void SendResult(v1::RankResult result);

 private:
  const std::shared_ptr<Member> member_;
  const Engine& store_;
  const std::string warning_;
  const Connections connections_;
  const v1::RankResult identity_;
  PulseLog pulse_;
  absl::Time progress_sent_ = absl::InfinitePast();
};

// Of the whole job, over the last of a rank's steps.
double RecentSamplesPerSecond(const v1::Job& job, const v1::RankResult& so_far);

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_RANK_REPORTER_H_
