#include "transport/mpi_world.h"

#include <array>
#include <atomic>
#include <cstdlib>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/status_macros.h"

namespace gradsync {
namespace {

std::atomic<bool> abandoned = false;
std::atomic<int> open_communicators = 0;

void FinalizeAtExit() {
  if (!abandoned && open_communicators == 0) MpiThread()->Call([] { MPI_Finalize(); });
}

// On the MPI thread. Blocks until every rank has come.
absl::Status StartOrAdoptMpi() {
  static bool started_here = false;
  int finalized = 0;
  int running = 0;
  int level = 0;
  MPI_Finalized(&finalized);
  if (finalized) return absl::FailedPreconditionError("this process has already finalised MPI");
  if (started_here) return absl::OkStatus();
  MPI_Initialized(&running);
  if (running) {
    MPI_Query_thread(&level);
    if (level == MPI_THREAD_MULTIPLE) return absl::OkStatus();
    return absl::FailedPreconditionError(
        "MPI is already running without MPI_THREAD_MULTIPLE: ask MPI_Init_thread for that level, "
        "or let gradsync start MPI");
  }
  RETURN_IF_ERROR(
      MpiStatus(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level), "starting MPI"));
  started_here = true;
  std::atexit(FinalizeAtExit);
  return absl::OkStatus();
}

absl::Status CheckInterrupt(const Communicator::Interrupt& interrupt) {
  absl::Status status = interrupt();
  if (!status.ok()) Communicator::AbandonMpi();
  return status;
}

}  // namespace

void ConfigureMpi(bool tcp_only, bool single_host, const std::string& interface) {
  const auto set = [](const char* name, const char* value) {
    setenv(absl::StrCat("OMPI_MCA_", name).c_str(), value, /*replace=*/0);
  };
  // In place, MPI_Iallreduce would otherwise use a binomial tree at every size.
  set("coll_libnbc_iallreduce_algorithm", "rabenseifner");
  // Above this size, 64 KiB by default, a message over TCP waits for its receiver's go-ahead, which
  // queues behind the receiver's own data and leaves the link idle. Ours have their credit already.
  for (const char* limit : {"btl_tcp_eager_limit", "btl_tcp_max_send_size"}) set(limit, "1052672");
  // When ranks outnumber cores MPI would yield in every poll; we nap instead.
  set("mpi_yield_when_idle", "0");
  if (tcp_only || single_host) {
    set("pml", "ob1");
    set("btl", tcp_only ? "tcp,self" : "sm,self");
  }
  if (!interface.empty() && getenv("OMPI_MCA_btl_tcp_if_exclude") == nullptr) {
    set("btl_tcp_if_include", interface.c_str());
  }
}

const std::shared_ptr<ProgressThread>& MpiThread() {
  // Never destroyed: after a failure the thread may be stuck inside MPI.
  static const auto* const thread = new std::shared_ptr(std::make_shared<ProgressThread>());
  return *thread;
}

absl::Status MpiStatus(int code, std::string_view doing) {
  if (code == MPI_SUCCESS) return absl::OkStatus();
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return absl::UnavailableError(absl::StrCat(doing, " failed: ", text.data()));
}

absl::StatusOr<std::shared_ptr<Communicator>> Communicator::Create(const Interrupt& interrupt) {
  RETURN_IF_ERROR(CheckMpiUsable());
  const auto started = std::make_shared<Completion>(nullptr);
  MpiThread()->Post([started] { started->End(StartOrAdoptMpi()); });
  std::optional<absl::Status> status;
  while (!(status = started->WaitFor(absl::Milliseconds(20)))) {
    RETURN_IF_ERROR(CheckInterrupt(interrupt));
  }
  RETURN_IF_ERROR(*status);

  std::shared_ptr<Communicator> result(new Communicator);
  RETURN_IF_ERROR(Await(
      [&](MPI_Request* request) { return MPI_Comm_idup(MPI_COMM_WORLD, &result->comm_, request); },
      interrupt));
  MpiThread()->Call([&] {
    MPI_Comm_set_errhandler(result->comm_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(result->comm_, &result->rank_);
    MPI_Comm_size(result->comm_, &result->size_);
  });
  return result;
}

Communicator::Communicator() { ++open_communicators; }

Communicator::~Communicator() {
  MpiThread()->Post([comm = comm_]() mutable {
    if (!abandoned && comm != MPI_COMM_NULL) MPI_Comm_free(&comm);
  });
  --open_communicators;
}

absl::StatusOr<std::string> Communicator::ShareFromRoot(std::string text,
                                                        const Interrupt& interrupt) {
  constexpr int kBytes = 512;
  text.resize(kBytes);
  RETURN_IF_ERROR(Await(
      [&](MPI_Request* request) {
        return MPI_Ibcast(text.data(), kBytes, MPI_CHAR, /*root=*/0, comm_, request);
      },
      interrupt));
  return text.substr(0, text.find('\0'));
}

void Communicator::AbandonMpi() { abandoned = true; }

absl::Status Communicator::CheckMpiUsable() {
  if (!abandoned) return absl::OkStatus();
  return absl::FailedPreconditionError("MPI cannot be used again in a process whose job failed");
}

absl::Status Communicator::Await(absl::FunctionRef<int(MPI_Request*)> start,
                                 const Interrupt& interrupt) {
  MPI_Request request = MPI_REQUEST_NULL;
  absl::Status status;
  MpiThread()->Call([&] { status = MpiStatus(start(&request), "connecting through MPI"); });
  while (status.ok()) {
    int done = 0;
    MpiThread()->Call([&] {
      // MPI looks for new connections in only a few of its polls.
      for (int i = 0; i < 100 && !done && status.ok(); ++i) {
        status = MpiStatus(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "connecting through MPI");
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
