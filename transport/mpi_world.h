#ifndef GRADSYNC_TRANSPORT_MPI_WORLD_H_
#define GRADSYNC_TRANSPORT_MPI_WORLD_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/environment.h"
#include "transport/mpi_library.h"
#include "transport/progress_thread.h"

namespace gradsync {

// How Open MPI is to start. It reads its settings only from the environment, where they then are
// for as long as MPI_Init runs.
struct MpiSettings {
  EnvironmentChanges variables;
  bool loopback_only = false;  // Whether its TCP listeners are kept off the other interfaces.
  std::string warning;  // If this host's ranks cannot share memory in the usual way: what they do.
};

// For a process that loads Open MPI but will not use RDMA. Open MPI may bring in UCX, which
// otherwise spins for 0.4 s as it loads, to hook the allocator.
inline constexpr std::pair<const char*, const char*> kWithoutRdma = {"UCX_MEM_EVENTS", "no"};

// Loads libmpi, and chooses the settings for its version. Leaves alone what the user has set, other
// than TCP's interface where `interface` is loopback or `is_chosen` by an option. `interface` may
// be empty.
absl::StatusOr<MpiSettings> PrepareMpi(bool tcp_only, bool single_host,
                                       const std::string& interface, bool is_chosen);

// The thread that makes every MPI call of this process.
const std::shared_ptr<ProgressThread>& MpiThread();

// Ends the process with status 0 and runs no destructor or exit handler, but takes leave of MPI if
// we started it. Every rank calls it.
[[noreturn]] void ExitThroughMpi();

// OK for MPI_SUCCESS; otherwise MPI's words for `code`, after `doing`.
absl::Status MpiStatus(int code, std::string_view doing);

// A private duplicate of MPI_COMM_WORLD that returns its errors.
class Communicator {
 public:
  // Asked while waiting for other ranks. An error ends the wait, and abandons MPI.
  using Interrupt = std::function<absl::Status()>;

  // Starts MPI unless it is running: then it must have MPI_THREAD_MULTIPLE, or be ours. MPI that
  // we started is finalised when the process exits, unless it was abandoned or is still in use.
  // `settings` count only if this call starts MPI. Not for use on the MPI thread.
  static absl::StatusOr<std::shared_ptr<Communicator>> Create(const Interrupt& interrupt,
                                                              const MpiSettings& settings = {});

  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  MpiComm get() const { return comm_; }
  int rank() const { return rank_; }
  int size() const { return size_; }

  // Gives every rank the short `text` of rank 0. Not for use on the MPI thread.
  absl::StatusOr<std::string> ShareFromRoot(std::string text, const Interrupt& interrupt);

  // MPI cannot cancel a transfer, and would hang in MPI_Finalize for a dead peer. So after a
  // failure this process makes no further MPI call, on any communicator.
  static void AbandonMpi();
  static absl::Status CheckMpiUsable();

 private:
  Communicator();

  // Starts a request on the MPI thread and waits for it.
  static absl::Status Await(absl::FunctionRef<int(MpiRequest*)> start, const Interrupt& interrupt);

  MpiComm comm_ = Mpi().ompi_mpi_comm_null;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace gradsync

#endif  // GRADSYNC_TRANSPORT_MPI_WORLD_H_
