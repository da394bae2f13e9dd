#include "python/native/job.h"

#include <google/protobuf/json/json.h>

#include <bit>
#include <thread>
#include <utility>

#include "absl/base/no_destructor.h"
#include "core/status_macros.h"
#include "python/native/waiting.h"

namespace gradsync::python {
namespace {

constexpr char kInterrupted[] = "it was interrupted while it waited for the others";

DataType TypeOf(const Array& array) {
  using Code = nanobind::dlpack::dtype_code;
  const auto code = static_cast<Code>(array.dtype().code);
  const int bits = array.dtype().bits;
  if (code == Code::Float && bits == 16) return DataType::kFloat16;
  if (code == Code::Float && bits == 32) return DataType::kFloat32;
  if (code == Code::Float && bits == 64) return DataType::kFloat64;
  if (code == Code::Bfloat && bits == 16) return DataType::kBFloat16;
  if (code == Code::Int && bits == 32) return DataType::kInt32;
  if (code == Code::Int && bits == 64) return DataType::kInt64;
  throw Error("the array has a type that gradsync does not support");
}

TensorView ViewOfArray(const Array& array, uintptr_t stream, LaunchOrder order) {
  const bool on_gpu = array.device_type() == nanobind::device::cuda::value;
  return {.data = array.data(),
          .elements = static_cast<int64_t>(array.size()),
          .type = TypeOf(array),
          .memory = on_gpu ? Memory::kCuda : Memory::kHost,
          .stream = std::bit_cast<CUstream_st*>(stream),
          .order = order};
}

}  // namespace

Job::Job(const Options& options, const Placement& placement, std::optional<Rendezvous> rendezvous) {
  const auto job = std::make_shared<ProgramJob>();
  const JoinExtras extras{.rendezvous = std::move(rendezvous),
                          .placement = placement,
                          .choose_gpu = [gpu = gpu_] { return gpu->load(); }};
  Call(
      [job, options, extras]() -> absl::Status {
        ASSIGN_OR_RETURN(*job, JoinAsProgram(options, extras));
        return absl::OkStatus();
      },
      [] {});
  job_ = job;
}

Job::~Job() {
  static absl::NoDestructor<std::vector<std::shared_ptr<ProgramJob>>> kept;
  if (job_ != nullptr) kept->push_back(std::move(job_));
}

v1::Assignment Job::assignment() const {
  const StepReporter* reporter = Shared()->reporter;
  return reporter != nullptr ? reporter->assignment() : v1::Assignment();
}

void Job::Init(std::vector<TensorSpec> specs, std::optional<int> gpu) {
  if (gpu) *gpu_ = *gpu;
  for (TensorSpec& spec : specs) spec.memory = gpu ? Memory::kCuda : Memory::kHost;
  Block([specs = std::move(specs)](Engine& store) { return store.Init(specs); });
}

void Job::Release(const std::string& key) { ThrowIfError(Shared()->store->Release(key)); }

Ticket Job::PushPull(const std::string& key, const Array& array, uintptr_t stream,
                     LaunchOrder order, bool mean) {
  return Shared()->store->PushPull(key, ViewOfArray(array, stream, order),
                                   mean ? Reduce::kMean : Reduce::kSum);
}

Ticket Job::Broadcast(const std::string& key, const Array& array, uintptr_t stream,
                      LaunchOrder order, int root) {
  return Shared()->store->Broadcast(key, ViewOfArray(array, stream, order), root);
}

void Job::EndStep() {
  const std::shared_ptr<ProgramJob> job = Shared();
  if (job->reporter != nullptr && job->reporter->StepEndWaits()) return Block(&Engine::EndStep);
  ThrowIfError(job->store->EndStep());
}

void Job::ForgetSteps() {
  if (StepReporter* reporter = Shared()->reporter) reporter->ForgetSteps();
}

void Job::LeaveTimingToProgram() {
  if (StepReporter* reporter = Shared()->reporter) reporter->LeaveTimingToProgram();
}

void Job::AddStepTimes(double seconds, double exposed_seconds) {
  if (StepReporter* reporter = Shared()->reporter) reporter->AddStepTimes(seconds, exposed_seconds);
}

void Job::Describe(const std::string& facts) {
  v1::RankResult result;
  ThrowIfError(google::protobuf::json::JsonStringToMessage(facts, &result));
  if (StepReporter* reporter = Shared()->reporter) reporter->Describe(result);
}

bool Job::StopRequested() {
  Member* member = Shared()->member;
  return member != nullptr && member->PollStop();
}

void Job::Fail(const std::string& message) { Shared()->store->Fail(absl::AbortedError(message)); }

void Job::Leave() {
  const std::weak_ptr<ProgramJob> if_alive = Shared();
  Call(
      [job = std::exchange(job_, nullptr)] {
        absl::Status status = job->store->Drain();
        status.Update(job->store->Leave());
        return status;
      },
      [&] {
        // The last owner may block, so it may not be this thread.
        std::thread([if_alive] {
          if (const auto job = if_alive.lock()) job->store->Fail(absl::AbortedError(kInterrupted));
        }).detach();
      });
}

std::shared_ptr<ProgramJob> Job::Shared() const {
  if (job_ == nullptr) throw Error("this process has left the job");
  return job_;
}

void Job::Block(std::function<absl::Status(Engine&)> call) {
  const std::shared_ptr<ProgramJob> job = Shared();
  Call([job, call = std::move(call)] { return call(*job->store); },
       [&] { job->store->Fail(absl::AbortedError(kInterrupted)); });
}

}  // namespace gradsync::python
