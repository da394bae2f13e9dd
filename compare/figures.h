#ifndef GRADSYNC_COMPARE_FIGURES_H_
#define GRADSYNC_COMPARE_FIGURES_H_

#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cluster/launcher.h"
#include "compare/statistics.h"
#include "proto/job.pb.h"
#include "proto/profile.pb.h"
#include "proto/result.pb.h"

// Turns what the ranks reported into the figures that docs/figures.md defines.

namespace gradsync {

// What became of one configuration's launches so far.
struct Trial {
  std::string id;
  v1::Job job;
  std::vector<Outcome> outcomes;  // One for each round, until a launch fails.
  absl::Status failure;
  const v1::Profile* profile = nullptr;  // If it replays one.
  bool predicted = false;                // Then its one outcome has one rank, which stands for all.
  std::vector<absl::Status> restarts;    // The failures after which it was launched again.
  std::string tcp_repeat_of;             // The id of the trial that it repeats over TCP, if any.
  bool compared = false;                 // It is part of a comparison, and may decide a verdict.
};

// A run, with the samples that comparisons need. Only a run that is "ok" has rounds.
struct Measurement {
  v1::Run run;
  Rounds rounds;
  Rounds to_accuracy;  // Each launch's one time, if all reached the job's target.
  // The two parts of a step on the rank that computes longest. The other ranks also wait for that
  // rank, so only its wait is due to communication.
  double slowest_compute_seconds = 0;
  double least_wait_seconds = 0;
  // The most that communication can have added to that compute, by taking its CPU.
  double preempted_seconds = 0;
};

// Without the steps of warm-up.
std::span<const double> Timed(const google::protobuf::RepeatedField<double>& series);

// Of all workers together: samples a second, or where the batch size is not known, batches.
double Throughput(const v1::Run& run);

// An error may quote any bytes, but JSON and protobuf's strings hold only text.
std::string AsText(std::string_view error);

// Fails if an outcome lacks what the task was to report. The functions below rely on that check.
absl::Status CheckOutcome(const v1::Assignment& assignment, const Outcome& outcome);

// A run without figures, as far as the trial's job and state describe it.
v1::Run DescribeRun(const Trial& trial);

// The figures of a trial that trained.
Measurement MeasureSteps(const Trial& trial);

// Adds what a run learned, and fails it if its ranks' weights differ.
void AddTraining(const Outcome& outcome, v1::Run& run);

// Does nothing unless both runs are "ok".
void AddEfficiency(const Measurement& baseline, Measurement& measurement);

// The figures of `train`, with an efficiency if the job gave a baseline or rank 0 measured one.
v1::Run MeasureTraining(const Trial& trial);

// One run for each size of a bench.
std::vector<v1::Run> MeasureSizes(const Trial& trial);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_FIGURES_H_
