#ifndef GRADSYNC_TRANSPORT_MPI_WORLD_H_
#define GRADSYNC_TRANSPORT_MPI_WORLD_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/environment.h"
#include "transport/mpi_library.h"
#include "transport/progress_thread.h"

namespace gradsync {

// The settings that Open MPI starts with. It reads them only from the environment, so they are put
// there while MPI_Init runs.
struct MpiSettings {
  EnvironmentChanges variables;
  bool loopback_only = false;  // Whether its TCP listeners are kept off the other interfaces.
  std::string warning;  // Says what the ranks do instead, if shared memory does not work as usual.
};

// A variable for a process that loads Open MPI but will not use RDMA. Open MPI may load UCX, which
// otherwise spins for 0.4 s to hook the allocator.
inline constexpr std::pair<const char*, const char*> kWithoutRdma = {"UCX_MEM_EVENTS", "no"};

// Loads libmpi, and chooses the settings for its version. The user's own MCA settings win, except
// for TCP's interface when `interface` is loopback or when the user chose it by an option
// (`is_chosen`). `interface` may be empty.
absl::StatusOr<MpiSettings> PrepareMpi(bool tcp_only, bool single_host,
                                       const std::string& interface, bool is_chosen);

// The thread that makes every MPI call of this process.
const std::shared_ptr<ProgressThread>& MpiThread();

// Ends the process with status 0 and runs no destructor or exit handler, but calls MPI_Finalize if
// we started MPI. Every rank must call it.
[[noreturn]] void ExitThroughMpi();

// Returns OK for MPI_SUCCESS, and otherwise "`doing` failed" with MPI's message.
absl::Status MpiStatus(int code, std::string_view doing);

// A private duplicate of MPI_COMM_WORLD, with MPI_ERRORS_RETURN.
class Communicator {
 public:
  // Polled while waiting for other ranks. An error ends the wait, and abandons MPI.
  using Interrupt = std::function<absl::Status()>;

  // Starts MPI unless it is running. If the program started it, it must have MPI_THREAD_MULTIPLE.
  // If we start it, it is finalised when the process exits, unless it was abandoned or is still in
  // use. `settings` apply only if this call starts MPI. Do not call this on the MPI thread.
  static absl::StatusOr<std::shared_ptr<Communicator>> Create(const Interrupt& interrupt,
                                                              const MpiSettings& settings = {});

  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  MpiComm get() const { return comm_; }
  int rank() const { return rank_; }
  int size() const { return size_; }

  // Broadcasts rank 0's `text`, of up to 512 bytes. Do not call this on the MPI thread.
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
