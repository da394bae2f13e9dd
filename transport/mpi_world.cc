#include "transport/mpi_world.h"

#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/status_macros.h"
#include "transport/mpi_installation.h"
#include "transport/mpi_loopback.h"

namespace gradsync {
namespace {

std::atomic<bool> abandoned = false;
std::atomic<bool> started_here = false;
std::atomic<int> open_communicators = 0;

void FinalizeAtExit() {
  if (!abandoned && open_communicators == 0) MpiThread()->Call([] { Mpi().MPI_Finalize(); });
}

// Runs on the MPI thread, and blocks until every rank has started MPI.
absl::Status StartOrAdoptMpi(const MpiSettings& settings) {
  int finalized = 0;
  int running = 0;
  int level = 0;
  Mpi().MPI_Finalized(&finalized);
  if (finalized) return absl::FailedPreconditionError("this process has already finalised MPI");
  if (started_here) return absl::OkStatus();
  Mpi().MPI_Initialized(&running);
  if (running) {
    Mpi().MPI_Query_thread(&level);
    if (level == kMpiThreadMultiple) return absl::OkStatus();
    return absl::FailedPreconditionError(
        "MPI is already running without MPI_THREAD_MULTIPLE: ask MPI_Init_thread for that level, "
        "or let gradsync start MPI");
  }
  if (settings.loopback_only) RETURN_IF_ERROR(KeepMpiOnLoopback());
  const EnvironmentChanges undo = ChangeEnvironment(settings.variables);
  const int code = Mpi().MPI_Init_thread(nullptr, nullptr, kMpiThreadFunneled, &level);
  ChangeEnvironment(undo);
  RETURN_IF_ERROR(MpiStatus(code, "starting MPI"));
  started_here = true;
  std::atexit(FinalizeAtExit);
  return absl::OkStatus();
}

absl::Status CheckInterrupt(const Communicator::Interrupt& interrupt) {
  absl::Status status = interrupt();
  if (!status.ok()) Communicator::AbandonMpi();
  return status;
}

// Open MPI's parameters, as the user has set them and as we add to them.
class McaParameters {
 public:
  explicit McaParameters(EnvironmentChanges& changes) : changes_(changes) {}

  std::optional<std::string> Get(std::string_view name) const {
    const auto change = changes_.find(VariableOf(name));
    if (change != changes_.end()) return change->second;
    const char* value = getenv(VariableOf(name).c_str());
    return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
  }
  bool IsSet(std::string_view name) const { return Get(name).has_value(); }
  void SetDefault(std::string_view name, const std::string& value) {
    if (!IsSet(name)) changes_[VariableOf(name)] = value;
  }
  void Unset(std::string_view name) { changes_[VariableOf(name)] = std::nullopt; }

 private:
  static std::string VariableOf(std::string_view name) { return absl::StrCat("OMPI_MCA_", name); }

  EnvironmentChanges& changes_;
};

// What this version of Open MPI calls its transport over shared memory.
std::string SharedMemoryBtl() { return Mpi().major_version == 4 ? "vader" : "sm"; }

int64_t RanksOnThisHost() {
  // Slurm lists all nodes, as in "4(x2),3", the fullest first.
  for (const char* name : {"OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"}) {
    if (const char* count = getenv(name)) return std::strtol(count, nullptr, /*base=*/10);
  }
  return 1;
}

bool LacksRoom(const char* folder, int64_t mebibytes) {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space(folder, error);
  // A tmpfs without a limit has no capacity.
  return error || access(folder, W_OK) != 0 ||
         (space.capacity > 0 && std::cmp_less(space.available >> 20, mebibytes));
}

// Each rank maps a sparse file of 16 MiB. Open MPI gives up unless one fits with 5% to spare, and
// a rank gets SIGBUS if the folder fills later. Ranks tell each other where their files are, so
// they need not choose alike.
std::optional<std::string> MakeRoomForSegments(McaParameters& mca) {
  const int64_t mebibytes = 17 * RanksOnThisHost();
  const std::string btl = "btl_" + SharedMemoryBtl();
  if (mca.IsSet(btl + "_backing_directory") || mca.IsSet(btl + "_segment_size") ||
      !LacksRoom("/dev/shm", mebibytes)) {
    return std::nullopt;
  }
  const char* folder = getenv("TMPDIR") != nullptr ? getenv("TMPDIR") : "/tmp";
  const bool by_tcp = LacksRoom(folder, mebibytes);
  by_tcp ? mca.SetDefault("btl", "tcp,self") : mca.SetDefault(btl + "_backing_directory", folder);
  return absl::StrFormat(
      "/dev/shm has less than the %d MiB that the ranks need, so they use %s (see Docker's "
      "--shm-size)",
      mebibytes, by_tcp ? "TCP" : absl::StrCat("files in ", folder));
}

bool MayReadOtherProcesses() {
  // Yama lets a process read itself at any level. A seccomp filter does not.
  int level = 0;
  std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> level;
  if (level > (geteuid() == 0 ? 2 : 1)) return false;
  const iovec bytes{&level, sizeof(level)};
  return process_vm_readv(getpid(), &bytes, 1, &bytes, 1, 0) > 0;
}

// Turns off single-copy transfers (CMA) where they are forbidden. Open MPI would try one for every
// large message, and then silently resend it the slow way.
std::optional<std::string> AvoidForbiddenCopies(McaParameters& mca) {
  const auto [name, without_cma] = Mpi().major_version == 4
                                       ? std::pair("btl_vader_single_copy_mechanism", "none")
                                       : std::pair("smsc", "^cma");
  if (mca.IsSet(name) || MayReadOtherProcesses()) return std::nullopt;
  mca.SetDefault(name, without_cma);
  return "ptrace is forbidden, so the ranks copy each message twice (see Docker's --cap-add "
         "SYS_PTRACE)";
}

// Variables for the libraries that Open MPI loads. Version 5 loads them with libmpi, and version 4
// in MPI_Init.
EnvironmentChanges VariablesForLibraries(bool may_use_rdma) {
  // MPI_Init would add these by setenv, which may free the list that another thread is reading.
  EnvironmentChanges variables = {{"HFI_NO_BACKTRACE", "1"}, {"IPATH_NO_BACKTRACE", "1"}};
  if (const char* mode = getenv("PMIX_SECURITY_MODE")) variables["PMIX_MCA_psec"] = mode;
  // UCX would take SIGHUP, which stops a job, as its switch for debug logs.
  variables["UCX_DEBUG_SIGNO"] = "0";
  if (!may_use_rdma) variables.insert(kWithoutRdma);
  std::erase_if(variables, [](const auto& each) { return getenv(each.first.c_str()) != nullptr; });
  return variables;
}

std::string AdaptSharedMemory(McaParameters& mca) {
  std::vector<std::string> warnings;
  for (const auto adapt : {MakeRoomForSegments, AvoidForbiddenCopies}) {
    if (mca.IsSet("btl") || RanksOnThisHost() < 2) break;
    if (const std::optional<std::string> warning = adapt(mca)) warnings.push_back(*warning);
  }
  return absl::StrJoin(warnings, "; ");
}

}  // namespace

absl::StatusOr<MpiSettings> PrepareMpi(bool tcp_only, bool single_host,
                                       const std::string& interface, bool is_chosen) {
  MpiSettings settings{.loopback_only = interface == "lo"};
  McaParameters mca(settings.variables);
  if (tcp_only || single_host) mca.SetDefault("pml", "ob1");
  settings.variables.merge(VariablesForLibraries(/*may_use_rdma=*/mca.Get("pml") != "ob1"));
  const EnvironmentChanges undo = ChangeEnvironment(settings.variables);
  const absl::Status loaded = LoadMpi();
  ChangeEnvironment(undo);
  RETURN_IF_ERROR(loaded);

  for (const std::string& name : VariablesOfAnotherMpi(Mpi().prefix)) {
    settings.variables[name] = std::nullopt;
  }
  if (!tcp_only) settings.warning = AdaptSharedMemory(mca);
  // In place, MPI_Iallreduce would otherwise use a binomial tree at every size.
  mca.SetDefault("coll_libnbc_iallreduce_algorithm", "rabenseifner");
  // Above this size, 64 KiB by default, a message over TCP waits for its receiver's go-ahead, which
  // queues behind the receiver's own data and leaves the link idle. We have our own flow control,
  // so raise the limit to a whole chunk.
  for (const char* limit : {"btl_tcp_eager_limit", "btl_tcp_max_send_size"}) {
    mca.SetDefault(limit, "1052672");
  }
  // MPI gets host memory alone. Its CUDA support would make a context on every rank's GPU 0.
  mca.SetDefault("accelerator", "null");
  // When ranks outnumber cores MPI would yield in every poll; we nap instead.
  mca.SetDefault("mpi_yield_when_idle", "0");
  if (tcp_only || single_host) {
    mca.SetDefault("btl", tcp_only ? "tcp,self" : SharedMemoryBtl() + ",self");
  }
  if (is_chosen || settings.loopback_only) {
    mca.Unset("btl_tcp_if_include");
    mca.Unset("btl_tcp_if_exclude");
  }
  if (!interface.empty() && !mca.IsSet("btl_tcp_if_exclude")) {
    mca.SetDefault("btl_tcp_if_include", interface);
  }
  return settings;
}

const std::shared_ptr<ProgressThread>& MpiThread() {
  // Never destroyed: after a failure the thread may be stuck inside MPI.
  static const auto* const thread = new std::shared_ptr(std::make_shared<ProgressThread>());
  return *thread;
}

void ExitThroughMpi() {
  // In one task, so that nothing polls in between.
  if (started_here && !abandoned) {
    MpiThread()->Call([] {
      Mpi().MPI_Finalize();
      _exit(0);
    });
  }
  _exit(0);
}

absl::Status MpiStatus(int code, std::string_view doing) {
  if (code == kMpiSuccess) return absl::OkStatus();
  std::array<char, kMpiMaxErrorString> text{};
  int length = 0;
  Mpi().MPI_Error_string(code, text.data(), &length);
  return absl::UnavailableError(absl::StrCat(doing, " failed: ", text.data()));
}

absl::StatusOr<std::shared_ptr<Communicator>> Communicator::Create(const Interrupt& interrupt,
                                                                   const MpiSettings& settings) {
  RETURN_IF_ERROR(CheckMpiUsable());
  RETURN_IF_ERROR(LoadMpi());
  const auto started = std::make_shared<Completion>(nullptr);
  MpiThread()->Post([started, settings] { started->End(StartOrAdoptMpi(settings)); });
  std::optional<absl::Status> status;
  while (!(status = started->WaitFor(absl::Milliseconds(20)))) {
    RETURN_IF_ERROR(CheckInterrupt(interrupt));
  }
  RETURN_IF_ERROR(*status);

  std::shared_ptr<Communicator> result(new Communicator);
  RETURN_IF_ERROR(Await(
      [&](MpiRequest* request) {
        return Mpi().MPI_Comm_idup(Mpi().ompi_mpi_comm_world, &result->comm_, request);
      },
      interrupt));
  MpiThread()->Call([&] {
    Mpi().MPI_Comm_set_errhandler(result->comm_, Mpi().ompi_mpi_errors_return);
    Mpi().MPI_Comm_rank(result->comm_, &result->rank_);
    Mpi().MPI_Comm_size(result->comm_, &result->size_);
  });
  return result;
}

Communicator::Communicator() { ++open_communicators; }

Communicator::~Communicator() {
  MpiThread()->Post([comm = comm_]() mutable {
    if (!abandoned && comm != Mpi().ompi_mpi_comm_null) Mpi().MPI_Comm_free(&comm);
  });
  --open_communicators;
}

absl::StatusOr<std::string> Communicator::ShareFromRoot(std::string text,
                                                        const Interrupt& interrupt) {
  constexpr int kBytes = 512;
  text.resize(kBytes);
  RETURN_IF_ERROR(Await(
      [&](MpiRequest* request) {
        return Mpi().MPI_Ibcast(text.data(), kBytes, Mpi().ompi_mpi_byte, /*root=*/0, comm_,
                                request);
      },
      interrupt));
  return text.substr(0, text.find('\0'));
}

void Communicator::AbandonMpi() { abandoned = true; }

absl::Status Communicator::CheckMpiUsable() {
  if (!abandoned) return absl::OkStatus();
  return absl::FailedPreconditionError("MPI cannot be used again in a process whose job failed");
}

absl::Status Communicator::Await(absl::FunctionRef<int(MpiRequest*)> start,
                                 const Interrupt& interrupt) {
  MpiRequest request = Mpi().ompi_request_null;
  absl::Status status;
  MpiThread()->Call([&] { status = MpiStatus(start(&request), "connecting through MPI"); });
  while (status.ok()) {
    int done = 0;
    MpiThread()->Call([&] {
      // MPI looks for new connections in only a few of its polls.
      for (int i = 0; i < 100 && !done && status.ok(); ++i) {
        status = MpiStatus(Mpi().MPI_Test(&request, &done, nullptr), "connecting through MPI");
      }
    });
    if (done) break;
    RETURN_IF_ERROR(CheckInterrupt(interrupt));
    absl::SleepFor(absl::Microseconds(200));
  }
  if (!status.ok()) AbandonMpi();
  return status;
}

}  // namespace gradsync
