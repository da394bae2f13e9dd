#ifndef GRADSYNC_COMPARE_STATISTICS_H_
#define GRADSYNC_COMPARE_STATISTICS_H_

#include <span>
#include <vector>

namespace gradsync {

// Both give 0 for no values.
double Mean(std::span<const double> values);
double Median(std::vector<double> values);

// How many standard errors a two-sided 95% interval reaches to each side.
double StudentT95(int degrees_of_freedom);

// The times of one configuration's steps, in seconds, with one list for each round's launch. No
// list is empty.
using Rounds = std::vector<std::vector<double>>;

// The geometric mean over the rounds of their mean step, so that a ratio of two such figures is
// the centre of their Speedup.
double StepSeconds(std::span<const std::vector<double>> rounds);

// A ratio with its 95% interval.
struct Ratio {
  double value = 0;
  double low = 0;
  double high = 0;
  bool has_interval = false;  // One sample gives none; `low` and `high` then equal `value`.

  Ratio Times(double factor) const {
    return {value * factor, low * factor, high * factor, has_interval};
  }
  Ratio Inverse() const { return {1 / value, 1 / high, 1 / low, has_interval}; }
};

// How many times as fast `subject` steps as `reference`. Launches are paired by round, which
// cancels a machine's slow drift, and the interval is Student's t on the logarithms of the rounds'
// ratios. With one round in common, the interval comes from its steps. Each argument must have at
// least one round.
Ratio Speedup(const Rounds& subject, const Rounds& reference);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_STATISTICS_H_
