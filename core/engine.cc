#include "core/engine.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/data_type.h"
#include "core/gpu/gpu.h"
#include "core/server_ops.h"
#include "core/stager.h"
#include "core/status_macros.h"

namespace gradsync {
namespace {

// A barrier is a sum of one element, so it travels the same links as the data.
constexpr std::string_view kBarrierKey = "(barrier)";

constexpr int64_t kAnySlack = std::numeric_limits<int64_t>::max();

std::string Describe(const TensorSpec& spec) {
  std::string text =
      absl::StrFormat("key '%s' of %s [%s] with urgency %d", spec.name, NameOf(spec.type),
                      absl::StrJoin(spec.shape, ", "), spec.urgency);
  if (spec.memory == Memory::kCuda) text += " in CUDA memory";
  if (WireTypeOf(spec) != spec.type)
    absl::StrAppend(&text, " compressed to ", NameOf(WireTypeOf(spec)));
  return text;
}

// Such as "key 'a' (fused with 'b', 'c')".
std::string KeysIn(const PlannedChunk& chunk, const std::vector<TensorSpec>& specs) {
  constexpr size_t kMostNamed = 6;
  const size_t named = std::min(chunk.segments.size(), kMostNamed);
  std::string text = absl::StrCat("key '", specs[chunk.segments.front().tensor].name, "'");
  for (size_t i = 1; i < named; ++i) {
    absl::StrAppend(&text, i == 1 ? " (fused with '" : ", '", specs[chunk.segments[i].tensor].name,
                    "'");
  }
  if (named < chunk.segments.size()) {
    absl::StrAppend(&text, " and ", chunk.segments.size() - named, " more");
  }
  return chunk.fused() ? text + ")" : text;
}

bool IsSlot(ParameterServer::Slot slot) {
  return slot >= ParameterServer::Slot::kWeights && slot <= ParameterServer::Slot::kSecondMoment;
}

}  // namespace

Engine::Engine(int rank, int workers, std::unique_ptr<Backend> backend,
               std::shared_ptr<JobLink> job, std::function<int()> choose_gpu)
    : rank_(rank),
      workers_(workers),
      job_(std::move(job)),
      choose_gpu_(std::move(choose_gpu)),
      backend_(std::make_unique<Stager>(rank, workers, std::move(backend))),
      optimizer_(backend_->server_optimizer()),
      waits_(std::make_shared<WaitCounter>(backend_->wait_observer())) {
  {
    MutexLock lock(mutex_);
    AddGroup({{.name = std::string(kBarrierKey), .type = DataType::kInt32}});
  }
  backend_->Attach(*this);
  job_->SetListener(this);
}

Engine::~Engine() {
  if (const absl::Status status = Leave(); !status.ok()) OnJobFailed(status);
  steps_.reset();
  job_->SetListener(nullptr);
  backend_.reset();
}

absl::Status Engine::Init(const std::vector<TensorSpec>& specs) {
  MutexLock init_lock(init_mutex_);
  absl::Status valid = Validate(specs);
  {
    MutexLock lock(mutex_);
    RETURN_IF_ERROR(failure_);
    for (const TensorSpec& spec : specs) {
      if (keys_.contains(spec.name)) {
        valid.Update(absl::InvalidArgumentError(absl::StrCat("key '", spec.name, "' exists")));
      }
    }
  }
  // A rank with invalid specs still takes part, so that the others hear of it.
  std::vector<std::string> claims;
  if (valid.ok()) {
    for (const TensorSpec& spec : specs) claims.push_back(Describe(spec));
  } else {
    claims.push_back(absl::StrCat("an error (", valid.message(), ")"));
  }
  RETURN_IF_ERROR(job_->Agree(claims));
  RETURN_IF_ERROR(valid);
  if (specs.empty()) return absl::OkStatus();

  if (specs.front().memory == Memory::kCuda && gpu() == nullptr) {
    absl::Status opened = OpenGpu();
    // The others may be waiting for this rank in NCCL; or it failed there because one has died.
    if (absl::IsUnavailable(opened)) {
      job_->Suspect(opened);
      OnJobFailed(opened);
    } else if (!opened.ok()) {
      Fail(opened);
    }
    RETURN_IF_ERROR(opened);
  }
  MutexLock lock(mutex_);
  AddGroup(specs);
  return absl::OkStatus();
}

absl::Status Engine::OpenGpu() {
  ASSIGN_OR_RETURN(std::shared_ptr<const Gpu> opened, Gpu::Open(choose_gpu_()));
  RETURN_IF_ERROR(backend_->PrepareFor(opened));
  MutexLock lock(mutex_);
  gpu_ = std::move(opened);
  return absl::OkStatus();
}

std::shared_ptr<const Gpu> Engine::gpu() const {
  MutexLock lock(mutex_);
  return gpu_;
}

absl::Status Engine::Release(std::string_view key) {
  MutexLock lock(mutex_);
  RETURN_IF_ERROR(failure_);
  const auto place = keys_.find(key);
  if (place == keys_.end() || key == kBarrierKey) {
    return absl::NotFoundError(absl::StrCat("key '", key, "' was never given to Init"));
  }
  const auto group = groups_.find(place->second.group);
  if (const TensorSpec* busy = group->second.InFlight()) {
    return absl::FailedPreconditionError(absl::StrCat("key '", busy->name, "' is in flight"));
  }
  for (const TensorSpec& spec : group->second.specs()) keys_.erase(spec.name);
  groups_.erase(group);
  return absl::OkStatus();
}

Ticket Engine::Broadcast(std::string_view key, TensorView tensor, int root) {
  return Submit(key, {.tensor = std::move(tensor), .op = Op::kBitOr, .root = root});
}

Ticket Engine::PushPull(std::string_view key, TensorView tensor, Reduce reduce) {
  if (reduce != Reduce::kSum && reduce != Reduce::kMean) return Refuse(key, "reduction");
  return Submit(
      key, {.tensor = std::move(tensor), .op = reduce == Reduce::kMean ? Op::kMean : Op::kSum});
}

Ticket Engine::Barrier() {
  const auto barrier = std::make_shared<Completion>(waits_);
  bool is_oldest = false;
  {
    MutexLock lock(mutex_);
    is_oldest = barriers_.empty();
    barriers_.push_back(barrier);
  }
  if (is_oldest) StartOldestBarrier();
  return barrier->ticket();
}

void Engine::StartOldestBarrier() {
  const auto token = std::make_shared<int32_t>(0);
  const Ticket sum = PushPull(kBarrierKey, ViewOf(std::span(token.get(), 1), token), Reduce::kSum);
  sum.OnDone([this](const absl::Status& status) {
    std::vector<std::shared_ptr<Completion>> ended;
    bool has_next = false;
    {
      MutexLock lock(mutex_);
      const auto end = status.ok() ? barriers_.begin() + 1 : barriers_.end();
      ended.assign(barriers_.begin(), end);
      barriers_.erase(barriers_.begin(), end);
      has_next = !barriers_.empty();
    }
    for (const std::shared_ptr<Completion>& barrier : ended) barrier->End(status);
    if (has_next) StartOldestBarrier();
  });
}

Ticket Engine::Count(std::string_view key, TensorView tensor) {
  return Submit(key, {.tensor = std::move(tensor), .op = Op::kCount, .slack = kAnySlack});
}

Ticket Engine::Assign(std::string_view key, TensorView tensor, Slot slot, int64_t updates) {
  if (!IsSlot(slot)) return Refuse(key, "slot");
  return Submit(
      key,
      {.tensor = std::move(tensor), .op = Op::kAssign, .signature = SignatureOf(slot, updates)});
}

Ticket Engine::Push(std::string_view key, TensorView gradient, double learning_rate) {
  return SubmitGradient(Op::kPush, key, std::move(gradient), learning_rate);
}

Ticket Engine::Pull(std::string_view key, TensorView tensor, Slot slot) {
  if (!IsSlot(slot)) return Refuse(key, "slot");
  return Submit(key, {.tensor = std::move(tensor),
                      .op = Op::kPull,
                      .signature = SignatureOf(slot, 0),
                      .slack = kAnySlack});
}

Ticket Engine::Exchange(std::string_view key, TensorView gradient, double learning_rate) {
  return SubmitGradient(Op::kExchange, key, std::move(gradient), learning_rate);
}

Ticket Engine::SubmitGradient(Op op, std::string_view key, TensorView gradient,
                              double learning_rate) {
  const std::optional<int64_t> staleness = optimizer_.value().staleness;
  return Submit(key, {.tensor = std::move(gradient),
                      .op = op,
                      .signature = SignatureOf(static_cast<float>(learning_rate)),
                      .slack = staleness.value_or(kAnySlack)});
}

void Engine::Fail(const absl::Status& status) {
  job_->Fail(status);
  OnJobFailed(status);
}

void Engine::Adopt(std::unique_ptr<BoundaryExchange> boundary) {
  MutexLock lock(mutex_);
  boundary_ = std::move(boundary);
  if (!failure_.ok()) boundary_->Abort(failure_);
}

BoundaryExchange* Engine::boundary() const {
  MutexLock lock(mutex_);
  return boundary_.get();
}

absl::Status Engine::Drain() {
  std::vector<Ticket> tickets;
  {
    MutexLock lock(mutex_);
    RETURN_IF_ERROR(failure_);
    for (const auto& [id, group] : groups_) {
      for (Ticket& ticket : group.Tickets()) tickets.push_back(std::move(ticket));
    }
    if (!barriers_.empty()) tickets.push_back(barriers_.back()->ticket());
  }
  for (const Ticket& ticket : tickets) RETURN_IF_ERROR(ticket.Wait());
  return absl::OkStatus();
}

absl::Status Engine::PrepareToLeave() {
  RETURN_IF_ERROR(Drain());
  int64_t operations = 0;
  {
    MutexLock lock(mutex_);
    operations = operations_;
  }
  RETURN_IF_ERROR(job_->PrepareToLeave(operations));
  // No real departure is forgotten: none can come before this rank's part of the last operation.
  MutexLock lock(mutex_);
  earliest_departure_.reset();
  return absl::OkStatus();
}

absl::Status Engine::Leave() {
  if (steps_) steps_->OnLeave();
  absl::Status early;
  int64_t operations = 0;
  {
    MutexLock lock(mutex_);
    operations = operations_;
    if (const TensorSpec* busy = InFlight()) {
      early = absl::FailedPreconditionError(
          absl::StrFormat("rank %d left the job with key '%s' in flight", rank_, busy->name));
    }
  }
  if (!early.ok()) Fail(early);
  return job_->Leave(operations);
}

int64_t Engine::BytesSent(std::string_view key) const {
  MutexLock lock(mutex_);
  return groups_.at(keys_.at(key).group).bytes_sent();
}

std::string_view Engine::AlgorithmOf(std::string_view key) const {
  MutexLock lock(mutex_);
  const KeyGroup& group = groups_.at(keys_.at(key).group);
  return backend_->AlgorithmFor(group.plan().bytes, group.specs().front().memory);
}

std::string_view Engine::MainAlgorithm() const {
  MutexLock lock(mutex_);
  return backend_->AlgorithmFor(largest_group_.first, largest_group_.second);
}

Traffic Engine::traffic() const {
  MutexLock lock(mutex_);
  const Traffic swapped = BoundaryTraffic();
  return {traffic_.bytes_sent + swapped.bytes_sent,
          traffic_.bytes_received + swapped.bytes_received};
}

Traffic Engine::BoundaryTraffic() const { return boundary_ ? boundary_->traffic() : Traffic{}; }

void Engine::OnChunkMoving(ChunkId id) {
  if (observer_) observer_->OnChunkMoving(id);
}

void Engine::OnChunkDone(ChunkId id, Traffic traffic) {
  std::vector<Operation> ended;
  {
    MutexLock lock(mutex_);
    if (!failure_.ok()) return;
    KeyGroup& group = groups_.at(id.group);
    ended = group.Finish(static_cast<int>(id.index), traffic.bytes_sent);
    ++chunks_done_;
    traffic_.bytes_sent += traffic.bytes_sent;
    traffic_.bytes_received += traffic.bytes_received;
    if (observer_) {
      const PlannedChunk& chunk = group.plan().chunks[id.index];
      observer_->OnChunkDone(id, group.specs()[chunk.segments.front().tensor].name, chunk.bytes);
    }
  }
  for (Operation& operation : ended) {
    operation.tensor.owner.reset();
    operation.completion->End(absl::OkStatus());
  }
}

void Engine::OnBackendError(const absl::Status& status) {
  std::string about;
  if (const std::optional<ChunkId> id = ChunkOf(status)) {
    MutexLock lock(mutex_);
    const auto group = groups_.find(id->group);
    if (group != groups_.end() && id->index < group->second.plan().chunks.size()) {
      about = KeysIn(group->second.plan().chunks[id->index], group->second.specs()) + ": ";
    }
  }
  job_->Suspect(absl::Status(status.code(), absl::StrCat(about, status.message())));
}

void Engine::OnJobFailed(const absl::Status& status) {
  std::vector<Operation> abandoned;
  {
    MutexLock lock(mutex_);
    if (!failure_.ok()) return;
    failure_ = status;
    if (boundary_) boundary_->Abort(status);
    for (auto& [id, group] : groups_) {
      for (Operation& operation : group.Abandon()) abandoned.push_back(std::move(operation));
    }
  }
  backend_->Abort();
  for (const Operation& operation : abandoned) operation.completion->End(status);
}

void Engine::OnPeerLeft(int rank, int64_t operations) {
  absl::Status status;
  {
    MutexLock lock(mutex_);
    if (!earliest_departure_ || operations < earliest_departure_->operations) {
      earliest_departure_ = {rank, operations};
    }
    status = CheckNobodyLeftEarly();
  }
  if (!status.ok()) Fail(status);
}

int64_t Engine::CountEvents() const {
  MutexLock lock(mutex_);
  // A rank whose swap is crawling has not submitted its keys yet, and is no deadlock.
  const Traffic swapped = BoundaryTraffic();
  return next_group_ + operations_ + chunks_done_ + waits_->begun() + waits_->ended() +
         swapped.bytes_sent + swapped.bytes_received;
}

std::vector<KeyStanding> Engine::Standings() const {
  std::vector<KeyStanding> standings;
  MutexLock lock(mutex_);
  for (const auto& [id, group] : groups_) {
    for (int key = 0; key < std::ssize(group.specs()); ++key)
      standings.push_back(group.StandingOf(key));
  }
  return standings;
}

// Without a GPU no key is in CUDA memory, which Admit then says.
absl::Status Engine::MarkReady(std::string_view key, Operation& operation) const {
  const TensorView& tensor = operation.tensor;
  if (tensor.memory != Memory::kCuda || tensor.elements <= 0) return absl::OkStatus();
  const std::shared_ptr<const Gpu> own = gpu();
  if (own == nullptr) return absl::OkStatus();
  if (!own->Holds(tensor.data)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("key '%s' on rank %d was given an address that is not in GPU %d", key,
                        rank_, own->index()));
  }
  ASSIGN_OR_RETURN(operation.ready, own->Record(tensor.stream));
  return absl::OkStatus();
}

Ticket Engine::Submit(std::string_view key, Operation operation) {
  const absl::Status marked = MarkReady(key, operation);
  operation.completion = std::make_shared<Completion>(waits_);
  absl::StatusOr<std::vector<Chunk>> chunks;
  absl::Status stranded;
  {
    MutexLock lock(mutex_);
    if (!failure_.ok()) return Completion::Ended(failure_);
    chunks = marked.ok() ? Admit(key, operation) : marked;
    stranded = CheckNobodyLeftEarly();
  }
  if (const absl::Status error = chunks.ok() ? stranded : chunks.status(); !error.ok()) {
    Fail(error);
    return Completion::Ended(error);
  }
  if (operation.tensor.elements == 0) return {};
  if (operation.op == Op::kBitOr && operation.root != rank_ &&
      operation.tensor.memory == Memory::kHost) {
    std::memset(operation.tensor.data, 0,
                operation.tensor.elements * SizeOf(operation.tensor.type));
  }
  if (!chunks->empty()) backend_->Start(*std::move(chunks));
  return operation.completion->ticket();
}

Ticket Engine::Refuse(std::string_view key, std::string_view argument) {
  Fail(absl::InvalidArgumentError(
      absl::StrFormat("key '%s' on rank %d was given an unknown %s", key, rank_, argument)));
  MutexLock lock(mutex_);
  return Completion::Ended(failure_);
}

absl::StatusOr<std::vector<Chunk>> Engine::Admit(std::string_view key, const Operation& operation) {
  absl::StatusOr<std::vector<Chunk>> chunks;
  if (const auto place = keys_.find(key); place != keys_.end()) {
    KeyGroup& group = groups_.at(place->second.group);
    chunks = group.Submit(place->second.index, operation);
    if (chunks.ok() && (operation.op == Op::kSum || operation.op == Op::kMean)) {
      const TensorSpec& spec = group.specs()[place->second.index];
      summed_bytes_ += BytesOf(spec);
      summed_wire_bytes_ += WireBytes(BytesOf(spec), spec.type, spec.compression);
    }
  } else {
    chunks = absl::NotFoundError("was never given to Init");
  }
  if (!chunks.ok()) {
    return absl::Status(chunks.status().code(), absl::StrFormat("key '%s' on rank %d %s", key,
                                                                rank_, chunks.status().message()));
  }
  if (operation.tensor.elements > 0 && operation.slack == 0) ++operations_;
  return chunks;
}

void Engine::AddGroup(const std::vector<TensorSpec>& specs) {
  const uint32_t id = next_group_++;
  const Memory memory = specs.front().memory;
  const KeyGroup& group =
      groups_.try_emplace(id, id, specs, backend_->policy(memory), workers_).first->second;
  largest_group_ = std::max(largest_group_, {group.plan().bytes, memory});
  for (int index = 0; const TensorSpec& spec : specs) keys_[spec.name] = {id, index++};
}

absl::Status Engine::CheckNobodyLeftEarly() const {
  if (!earliest_departure_ || operations_ <= earliest_departure_->operations) {
    return absl::OkStatus();
  }
  const TensorSpec* busy = InFlight();
  if (busy == nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrFormat("rank %d left the job without submitting key '%s', which rank %d waits for",
                      earliest_departure_->rank, busy->name, rank_));
}

const TensorSpec* Engine::InFlight() const {
  for (const auto& [id, group] : groups_) {
    if (const TensorSpec* busy = group.InFlight()) return busy;
  }
  // The next barrier starts a moment after the one before it has ended. Theirs is the first group.
  return barriers_.empty() || !failure_.ok() ? nullptr : &groups_.at(0).specs().front();
}

}  // namespace gradsync
