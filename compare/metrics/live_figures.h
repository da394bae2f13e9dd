#ifndef GRADSYNC_COMPARE_METRICS_LIVE_FIGURES_H_
#define GRADSYNC_COMPARE_METRICS_LIVE_FIGURES_H_

#include <map>
#include <optional>

#include "compare/figures.h"
#include "proto/report.pb.h"
#include "proto/result.pb.h"

namespace gradsync {

// The figures that a `train` would have if it had taken only its latest steps.
class LiveFigures {
 public:
  explicit LiveFigures(Trial trial) : trial_(std::move(trial)) {}

  void Add(const v1::Pulse& pulse);

  // Nothing until rank 0, and every rank that has been heard, is past its warm-up.
  std::optional<v1::Run> Measure() const;

 private:
  const Trial trial_;
  std::map<int, v1::RankResult> ranks_;
  std::map<int, v1::RankResult> servers_;
};

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_METRICS_LIVE_FIGURES_H_
