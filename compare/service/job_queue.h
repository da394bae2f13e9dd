#ifndef GRADSYNC_COMPARE_SERVICE_JOB_QUEUE_H_
#define GRADSYNC_COMPARE_SERVICE_JOB_QUEUE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "compare/metrics/metrics.h"
#include "compare/service/job_store.h"
#include "compare/sweep.h"
#include "core/mutex.h"
#include "proto/service.pb.h"

namespace gradsync {

// Runs stored jobs one at a time, the oldest first, on a thread of its own. Thread-safe.
class JobQueue final : private SweepObserver {
 public:
  struct Options {
    // Runs a job's sweep. An error means that the sweep could not begin.
    std::function<absl::StatusOr<v1::Result>(const v1::Job&, std::stop_token, SweepObserver&)> run;
    std::function<void(std::string_view)> log;
    int most_queued = 0;
  };

  // Marks as interrupted a job that was running when the store was last used, and gives `metrics`,
  // which must outlive the queue, the stored results. Runs nothing before Start.
  static absl::StatusOr<std::unique_ptr<JobQueue>> Open(JobStore store, Metrics& metrics,
                                                        Options options);

  ~JobQueue() override { Close(); }

  void Start();

  // Interrupts the running job and waits for its end. Queued jobs stay queued, and their watches
  // fail.
  void Close();

  // ResourceExhausted while the queue is full.
  absl::StatusOr<v1::JobRecord> Submit(const v1::Job& job, const std::string& command_line);

  absl::StatusOr<v1::JobRecord> Get(int64_t id);

  // As JobStore::List.
  absl::StatusOr<std::vector<v1::JobRecord>> List(int64_t before, int count);

  // Calls `send` with the job as it is, and again after changes, until it has ended or `wanted`
  // gives false. A slow `send` misses changes, and delays nothing else.
  absl::Status Watch(int64_t id, absl::FunctionRef<void(const v1::JobRecord&)> send,
                     absl::FunctionRef<bool()> wanted);

  // Does not wait for a running job to end, and leaves an ended one as it is.
  absl::Status Cancel(int64_t id);

 private:
  JobQueue(JobStore store, Metrics& metrics, Options options)
      : options_(std::move(options)), metrics_(metrics), store_(std::move(store)) {}

  absl::Status Recover();
  void RunJobs();
  // Nothing once the queue is closed.
  std::optional<std::pair<v1::Job, std::stop_token>> AwaitJob();
  absl::Status BeginNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Finish(const absl::StatusOr<v1::Result>& result);

  void OnBegin(const Plan& plan, const v1::Result& planned) override;
  void OnLaunch(const Trial& trial, int launch, int launches) override;
  void OnProgress(const v1::Progress& progress) override;
  void OnLaunchEnd(const absl::Status& status, const v1::Result& so_far) override;
  void KeepResult(const v1::Result& so_far);

  absl::StatusOr<v1::JobRecord> Find(int64_t id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Changes whenever this job may have.
  int64_t RevisionOf(int64_t id) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteChange() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteNewState(const v1::JobRecord& record) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ExportCounts() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options options_;
  Metrics& metrics_;

  Mutex mutex_;
  CondVar changed_;
  JobStore store_ ABSL_GUARDED_BY(mutex_);
  v1::JobRecord running_ ABSL_GUARDED_BY(mutex_);  // Its id is 0 between jobs.
  std::stop_source stop_running_ ABSL_GUARDED_BY(mutex_);
  bool cancelled_ ABSL_GUARDED_BY(mutex_) = false;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  int64_t revision_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t last_new_state_ ABSL_GUARDED_BY(mutex_) = 0;  // As a revision.
  std::thread runner_;
};

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_SERVICE_JOB_QUEUE_H_
