#ifndef GRADSYNC_PYTHON_NATIVE_JOB_H_
#define GRADSYNC_PYTHON_NATIVE_JOB_H_

#include <nanobind/ndarray.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gradsync/kv_store.h"
#include "runtime/program_job.h"

namespace gradsync::python {

using Array = nanobind::ndarray<nanobind::c_contig>;

// This process's place in a job, as Python calls it: with the GIL, and with exceptions.
//
// It holds no Python object, so no thread of the store ever needs the GIL. The caller keeps an
// array alive until its ticket has succeeded.
class Job {
 public:
  Job(const Options& options, const Placement& placement, std::optional<Rendezvous> rendezvous);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  // Does not leave: that would block, and in a forked child for ever.
  ~Job();

  int rank() const { return Shared()->store->rank(); }
  int workers() const { return Shared()->store->workers(); }
  bool UsesNcclAllreduce() const { return Shared()->store->UsesNcclAllreduce(); }

  // Empty unless the gradsync command started this process.
  v1::Assignment assignment() const;

  // `gpu` holds the keys, if they are in CUDA memory.
  void Init(std::vector<TensorSpec> specs, std::optional<int> gpu);
  void Release(const std::string& key);
  Ticket PushPull(const std::string& key, const Array& array, uintptr_t stream, LaunchOrder order,
                  bool mean);
  Ticket Broadcast(const std::string& key, const Array& array, uintptr_t stream, LaunchOrder order,
                   int root);
  Ticket Barrier() { return Shared()->store->Barrier(); }

  // See StepReporter. `facts` is a RankResult in JSON.
  void EndStep();
  void ForgetSteps();
  void LeaveTimingToProgram();
  void AddStepTimes(double seconds, double exposed_seconds);
  void Describe(const std::string& facts);

  // See Member::PollStop.
  bool StopRequested();

  void Fail(const std::string& message);

  void PrepareToLeave() { Block(&Engine::PrepareToLeave); }

  // Waits for what is in flight, and for the other workers to leave. Every later call throws.
  void Leave();

 private:
  std::shared_ptr<ProgramJob> Shared() const;
  // An interruption fails the job, since the other ranks may have seen the call.
  void Block(std::function<absl::Status(Engine&)> call);

  const std::shared_ptr<std::atomic<int>> gpu_ = std::make_shared<std::atomic<int>>(0);
  std::shared_ptr<ProgramJob> job_;
};

}  // namespace gradsync::python

#endif  // GRADSYNC_PYTHON_NATIVE_JOB_H_
