// NCCL's calls.

#include <list>
#include <thread>
#include <utility>

#include "tests/gpu/double/arithmetic.h"
#include "tests/gpu/double/ledger.h"
#include "tests/gpu/double/peers.h"

// NOLINTBEGIN(readability-identifier-naming)

using gpu_double::Die;
using gpu_double::Ledger;
using gpu_double::Stream;
using gpu_double::Variable;
using Time = std::chrono::steady_clock::time_point;

std::atomic<int64_t> gpu_double_nccl_kernels;
std::atomic<const char*> gpu_double_stuck_in;

struct ncclComm {
  int rank;
  int ranks;
  int device;
  bool blocking;
  gpu_double::Delays delays{rank};
  std::optional<gpu_double::Peers> peers;
  std::thread connector;
  std::atomic<bool> connected;
  std::atomic<bool> aborted;
  std::atomic<ncclResult_t> error;
  Stream* stream;

  // Of the last call, if it did not block.
  std::thread::id caller;
  bool in_progress;
  std::optional<Time> settles;  // Counted from the first poll.

  // Under `communicators_mutex`: its last kernel, and those of the GPU's other communicators since.
  const Stream* last_stream;
  gpu_double::Clock last_kernel;
  int kernels_of_others;
};

namespace {

constexpr auto kInvalidArgument = static_cast<ncclResult_t>(4);
constexpr auto kInvalidUsage = static_cast<ncclResult_t>(5);
constexpr auto kRemoteError = static_cast<ncclResult_t>(6);

struct Type {
  const char* name;
  size_t bytes;
  void (*reduce)(const std::vector<std::string_view>&, bool, std::span<std::byte>);
};

template <typename T>
Type Describe(const char* name) {
  return {name, sizeof(T), gpu_double::Reduce<T>};
}

const std::map<ncclDataType_t, Type> types = {
    {ncclUint8, Describe<uint8_t>("uint8")},
    {ncclInt32, Describe<int32_t>("int32")},
    {ncclInt64, Describe<int64_t>("int64")},
    {ncclFloat16, Describe<gpu_double::Float16>("float16")},
    {ncclFloat32, Describe<float>("float32")},
    {ncclFloat64, Describe<double>("float64")},
    {ncclBfloat16, Describe<gpu_double::BFloat16>("bfloat16")}};

struct Collective {
  Type type;
  bool average = false;
  std::optional<int> root;  // Of a broadcast.
  std::span<std::byte> from;
  std::span<std::byte> to;
};

// What one kernel does.
struct Group {
  ncclComm* communicator = nullptr;
  std::string description;
  std::vector<Collective> collectives;
  std::vector<gpu_double::Use> uses;
};

thread_local int group_depth = 0;
thread_local Group open_group;

// They are kept, so that a use after the abort is caught.
std::mutex communicators_mutex;
std::list<ncclComm>& communicators = *new std::list<ncclComm>;

bool IsStuckIn(std::string_view place) {
  const char* const stuck = gpu_double_stuck_in;
  return stuck != nullptr && stuck == place;
}

int Version() { return std::stoi(Variable("GPU_DOUBLE_NCCL_VERSION", "22501")); }

void CheckAlive(const ncclComm& own) {
  if (own.aborted) Die("a communicator is used after its abort");
}

void CheckReady(ncclComm& own) {
  CheckAlive(own);
  if (own.in_progress) Die("a communicator is used while it still says ncclInProgress");
  const std::thread::id caller = std::exchange(own.caller, {});
  if (caller != std::thread::id() && caller != std::this_thread::get_id()) {
    Die("a communicator is used while its last call lies in another thread's storage");
  }
}

ncclResult_t BeginProgress(ncclComm& own) {
  own.caller = std::this_thread::get_id();
  own.in_progress = true;
  own.settles.reset();
  return ncclInProgress;
}

void Connect(ncclComm& own, const std::string& id, const std::string& place) {
  const auto places = own.peers->Connect(id) ? own.peers->AllGather(place) : std::nullopt;
  if (!places) {
    own.error = kRemoteError;
  } else if (std::ranges::count(*places, place) > 1) {
    Die("two ranks share " + place);
  }
  own.connected = true;
}

void RunKernel(const Group& group) {
  ncclComm& own = *group.communicator;
  std::string message = group.description + "\n";
  for (const Collective& each : group.collectives) {
    message.append(reinterpret_cast<const char*>(each.from.data()), each.from.size());
  }
  const auto all = IsStuckIn("kernel") ? std::nullopt : own.peers->AllGather(message);
  if (!all) {
    for (const Collective& each : group.collectives) std::ranges::fill(each.to, std::byte{0xFF});
    if (Variable("NCCL_NET") == "Socket") own.error = kRemoteError;
    return own.peers->AwaitAbort();
  }
  for (int rank = 0; rank < own.ranks; ++rank) {
    const std::string theirs = (*all)[rank].substr(0, (*all)[rank].find('\n'));
    if (theirs == group.description) continue;
    Die("the ranks' collectives differ: rank " + std::to_string(own.rank) + " calls" +
        group.description + ", where rank " + std::to_string(rank) + " calls" + theirs);
  }
  for (size_t offset = group.description.size() + 1; const Collective& each : group.collectives) {
    std::vector<std::string_view> copies;
    for (const std::string_view text : *all) copies.push_back(text.substr(offset, each.to.size()));
    if (each.root) copies = {copies[*each.root]};
    each.type.reduce(copies, each.average, each.to);
    offset += each.to.size();
  }
}

// Dies unless the kernel has a place among those of the GPU's other communicators. The ranks
// compare that place as part of the description.
void QueueKernel(Group group) {
  static const bool implicit = Version() >= 22600 && Variable("NCCL_LAUNCH_ORDER_IMPLICIT") == "1";
  ncclComm& own = *group.communicator;
  Ledger& ledger = Ledger::Get();
  const std::lock_guard lock(communicators_mutex);
  for (ncclComm& other : communicators) {
    if (&other == &own || other.device != own.device || other.aborted) continue;
    ++other.kernels_of_others;
    if (implicit) ledger.Follow(*own.stream, other.last_kernel);
    const bool is_being_queued = other.last_stream != nullptr && other.last_stream->awaits_nccl;
    if (is_being_queued || !ledger.Follows(*own.stream, other.last_kernel)) {
      Die("nothing orders the kernels of two communicators, so they may deadlock");
    }
  }
  if (const int others = std::exchange(own.kernels_of_others, 0); others > 0) {
    group.description += " after " + std::to_string(others) + " of another communicator";
  }
  ++gpu_double_nccl_kernels;
  own.last_stream = own.stream;
  own.last_kernel =
      ledger.Queue(*own.stream, "a collective", group.uses, [group] { RunKernel(group); });
  own.stream->awaits_nccl = !own.blocking;
}

ncclResult_t Add(const char* call, Collective collective, const void* from, void* to, size_t count,
                 ncclComm& own, CUstream handle) {
  CheckReady(own);
  if (own.error != ncclSuccess) return own.error;
  Stream* const stream = &gpu_double::StreamOf(handle, call);
  if (stream->device() != own.device) Die(std::string(call) + " is given another GPU's stream");
  Group& group = open_group;
  if ((own.stream && own.stream != stream) || (group.communicator && group.communicator != &own)) {
    Die("the double takes one stream for a communicator, and one communicator for a group");
  }
  own.stream = stream;
  group.communicator = &own;

  const size_t bytes = count * collective.type.bytes;
  collective.from = Ledger::Get().Backing(from, bytes, own.device, call);
  collective.to = Ledger::Get().Backing(to, bytes, own.device, call);
  group.uses.insert(group.uses.end(), {{from, bytes, false}, {to, bytes, true}});
  const std::string how = collective.root      ? "from " + std::to_string(*collective.root)
                          : collective.average ? "average"
                                               : "sum";
  group.description += std::string(" ") + call + "(" + std::to_string(count) + " " +
                       collective.type.name + ", " + how + ")";
  group.collectives.push_back(collective);
  ncclGroupStart();
  return ncclGroupEnd();
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = Version();
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t error) {
  return error == kRemoteError ? "remote process exited or there was a network error"
                               : "invalid usage";
}

const char* ncclGetLastError(ncclComm_t /*communicator*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  // Real ids hold zeros anywhere, so this one begins with one.
  *id = {};
  std::random_device random;
  std::snprintf(id->internal + 1, sizeof(id->internal) - 1, "gpu-double-%x-%x", random(), random());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const int device = gpu_double::CurrentDevice(__func__);
  if (config->magic != 0xcafebeef || rank < 0 || rank >= ranks) return kInvalidArgument;
  const std::string name(id.internal + 1, strnlen(id.internal + 1, sizeof(id.internal) - 1));
  if (!name.starts_with("gpu-double-")) Die("the unique id is not from ncclGetUniqueId");
  {
    const std::lock_guard lock(communicators_mutex);
    *communicator = &communicators.emplace_back(rank, ranks, device, config->blocking != 0);
  }
  ncclComm& own = **communicator;
  own.peers.emplace(rank, ranks, own.aborted);
  const std::string place =
      "GPU " + std::to_string(device) + " of host " + Variable("NCCL_HOSTID", "localhost");
  if (own.blocking) {
    Connect(own, name, place);
    return own.error;
  }
  own.connector = std::thread(Connect, std::ref(own), name, place);
  return BeginProgress(own);
}

// The first poll after a call always says ncclInProgress, so no caller gets away without the next.
ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  ncclComm& own = *communicator;
  CheckAlive(own);
  if (own.in_progress && !own.settles) {
    own.settles = Time::clock::now() + own.delays.Next();
  } else if (own.in_progress && own.connected && Time::clock::now() >= *own.settles &&
             !IsStuckIn("ncclGroupEnd")) {
    own.in_progress = false;
    if (own.stream != nullptr) own.stream->awaits_nccl = false;
  }
  *state = own.in_progress ? ncclInProgress : own.error.load();
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t communicator, int* ranks) {
  CheckReady(*communicator);
  *ranks = communicator->ranks;
  return communicator->error;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  ncclComm& own = *communicator;
  CheckAlive(own);
  while (IsStuckIn(__func__)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  own.aborted = true;
  if (own.connector.joinable()) own.connector.join();
  if (own.stream != nullptr) {
    own.stream->Await(own.stream->pushed());
    own.stream->awaits_nccl = false;
  }
  own.peers.reset();
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group_depth == 0) return kInvalidUsage;
  if (--group_depth > 0 || open_group.communicator == nullptr) return ncclSuccess;
  ncclComm& own = *open_group.communicator;
  QueueKernel(std::exchange(open_group, {}));
  return own.blocking ? ncclSuccess : BeginProgress(own);
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t communicator, CUstream stream) {
  if (op == ncclAvg && type != ncclInt32 && type != ncclInt64) {
    Die("ncclAvg of floats keeps NCCL from using NVLink's switch");
  }
  return Add(__func__, {types.at(type), op == ncclAvg}, from, to, count, *communicator, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, CUstream stream) {
  if (root < 0 || root >= communicator->ranks) return kInvalidArgument;
  return Add(__func__, {.type = types.at(ncclUint8), .root = root}, from, to,
             count * types.at(type).bytes, *communicator, stream);
}

// NOLINTEND(readability-identifier-naming)
