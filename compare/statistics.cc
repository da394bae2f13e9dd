#include "compare/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace gradsync {
namespace {

// Needs two values.
double StandardError(std::span<const double> values) {
  const double mean = Mean(values);
  double squares = 0;
  for (double value : values) squares += (value - mean) * (value - mean);
  return std::sqrt(squares / (values.size() - 1) / values.size());
}

Ratio FromLogarithm(double centre, double standard_error, int samples) {
  const double reach = StudentT95(samples - 1) * standard_error;
  return {std::exp(centre), std::exp(centre - reach), std::exp(centre + reach), true};
}

Ratio SpeedupFromSteps(std::span<const double> subject, std::span<const double> reference) {
  const double ratio = Mean(reference) / Mean(subject);
  const int samples = std::min(subject.size(), reference.size());
  if (samples < 2) return {ratio, ratio, ratio, false};
  // The error of a mean's logarithm is its relative error.
  const double error = std::hypot(StandardError(subject) / Mean(subject),
                                  StandardError(reference) / Mean(reference));
  return FromLogarithm(std::log(ratio), error, samples);
}

}  // namespace

double Mean(std::span<const double> values) {
  return values.empty() ? 0 : std::accumulate(values.begin(), values.end(), 0.0) / values.size();
}

double Median(std::vector<double> values) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double StudentT95(int degrees_of_freedom) {
  constexpr std::array kExact = {12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262};
  if (degrees_of_freedom <= std::ssize(kExact)) return kExact[degrees_of_freedom - 1];
  // Fisher's expansion about the normal quantile is within 0.003 from here on.
  const double n = degrees_of_freedom;
  return 1.960 + 2.372 / n + 2.823 / (n * n);
}

double StepSeconds(std::span<const std::vector<double>> rounds) {
  std::vector<double> logarithms;
  for (const std::vector<double>& steps : rounds) logarithms.push_back(std::log(Mean(steps)));
  return std::exp(Mean(logarithms));
}

Ratio Speedup(const Rounds& subject, const Rounds& reference) {
  const int pairs = std::min(subject.size(), reference.size());
  if (pairs == 1) return SpeedupFromSteps(subject[0], reference[0]);
  std::vector<double> logarithms(pairs);
  for (int i = 0; i < pairs; ++i) logarithms[i] = std::log(Mean(reference[i]) / Mean(subject[i]));
  return FromLogarithm(Mean(logarithms), StandardError(logarithms), pairs);
}

}  // namespace gradsync
