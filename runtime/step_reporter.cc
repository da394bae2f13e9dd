#include "runtime/step_reporter.h"

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <utility>

#include "base/clock.h"
#include "base/status_macros.h"
#include "transport/mpi_world.h"

namespace gradsync {

StepReporter::StepReporter(v1::ProgramAssignment assignment, const Joined& joined)
    : assignment_(std::move(assignment)),
      store_(*joined.store),
      machine_cpus_(joined.machine_cpus),
      reporter_(joined),
      stepped_at_(Now()) {}

bool StepReporter::StepEndWaits() const {
  MutexLock lock(mutex_);
  return steps_ == 0 || IsLast(steps_ + 1);
}

void StepReporter::ForgetSteps() {
  MutexLock lock(mutex_);
  result_.clear_step_seconds();
  result_.clear_exposed_comm_seconds();
  steps_ = 0;
  program_times_steps_ = false;
  watch_.reset();
}

void StepReporter::LeaveTimingToProgram() {
  MutexLock lock(mutex_);
  program_times_steps_ = true;
}

void StepReporter::AddStepTimes(double seconds, double exposed_seconds) {
  MutexLock lock(mutex_);
  RecordTimes(seconds, exposed_seconds);
}

void StepReporter::Describe(const v1::RankResult& facts) {
  MutexLock lock(mutex_);
  result_.MergeFrom(facts);
}

absl::Status StepReporter::OnStepEnd() {
  const int64_t steps = RecordStep();
  if (IsLast(steps)) return EndProgram();
  if (steps > 1) return absl::OkStatus();
  // With nothing in flight, the bytes that are counted from here on belong to whole steps.
  RETURN_IF_ERROR(store_.Drain());
  BeginCounting();
  return absl::OkStatus();
}

void StepReporter::OnLeave() {
  MutexLock lock(mutex_);
  if (std::exchange(left_, true)) return;
  if (const int64_t steps = steps_ - 1; watch_ && steps > 0) {
    watch_->AddTo(result_, steps);
    result_.set_bytes_sent_per_step((store_.traffic().bytes_sent - first_sent_bytes_) / steps);
  }
  watch_.reset();
  result_.set_algorithm(store_.MainAlgorithm());
  reporter_.SendResult(result_);
}

int64_t StepReporter::RecordStep() {
  MutexLock lock(mutex_);
  const absl::Time now = Now();
  const absl::Duration blocked = store_.blocked();
  const int64_t summed = store_.summed_bytes();
  const double seconds = absl::ToDoubleSeconds(now - std::exchange(stepped_at_, now));
  const double exposed_seconds = absl::ToDoubleSeconds(blocked - std::exchange(blocked_, blocked));
  // The result keeps the smallest step's bytes, so that no lower bound on the time is too high.
  const int64_t bytes = summed - std::exchange(summed_bytes_, summed);
  const int64_t summed_wire = store_.summed_wire_bytes();
  const int64_t wire_bytes = summed_wire - std::exchange(summed_wire_bytes_, summed_wire);
  if (steps_ == 0 || bytes < result_.gradient_bytes()) {
    result_.set_gradient_bytes(bytes);
    result_.set_compressed_gradient_bytes(wire_bytes);
  }
  ++steps_;
  if (!program_times_steps_) RecordTimes(seconds, exposed_seconds);

  v1::Progress progress;
  progress.set_phase(v1::Progress::PHASE_TRAINING);
  progress.set_done(steps_);
  progress.set_total(assignment_.steps());
  if (watch_) {
    progress.set_done_before(1);
    progress.set_seconds(SecondsSince(counted_since_));
    progress.set_samples_per_second(RecentSamplesPerSecond(assignment_.global_batch(), result_));
  }
  reporter_.SendProgress(progress);
  return steps_;
}

void StepReporter::RecordTimes(double seconds, double exposed_seconds) {
  exposed_seconds = std::min(seconds, exposed_seconds);
  result_.add_step_seconds(seconds);
  result_.add_exposed_comm_seconds(exposed_seconds);
  reporter_.heartbeat().Note([&](v1::RankResult& recent) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    recent.add_step_seconds(seconds);
    recent.add_exposed_comm_seconds(exposed_seconds);
    recent.set_gradient_bytes(result_.gradient_bytes());
    recent.set_compressed_gradient_bytes(result_.compressed_gradient_bytes());
    if (watch_) *recent.mutable_cpu() = watch_->Cpu();
  });
}

void StepReporter::BeginCounting() {
  MutexLock lock(mutex_);
  counted_since_ = Now();
  first_sent_bytes_ = store_.traffic().bytes_sent;
  watch_.emplace(MachineWatch::Settings{.workers = assignment_.workers(),
                                        .in_lab = assignment_.in_lab(),
                                        .samples_cpu = !assignment_.may_spin()},
                 store_.rank(), machine_cpus_);
}

// Exits without returning to the program, which might otherwise save a barely trained model over
// a real one.
absl::Status StepReporter::EndProgram() {
  RETURN_IF_ERROR(store_.Drain());
  // A colocated shard sends until the last rank has its means.
  RETURN_IF_ERROR(store_.Barrier().Wait());
  std::cout.flush();
  std::fflush(nullptr);
  RETURN_IF_ERROR(store_.Leave());
  ExitThroughMpi();
}

}  // namespace gradsync
