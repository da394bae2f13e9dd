#include "transport/mpi_messenger.h"

#include <deque>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "transport/frame_reader.h"
#include "transport/mpi_world.h"

namespace gradsync {
namespace {

// A payload follows its frame as a message of its own, so that MPI can move it straight between
// the two buffers. MPI keeps the order within a tag, which pairs them up again.
constexpr int kFrameTag = 0;
constexpr int kPayloadTag = 1;

// Limits the sends in progress. Every poll looks at all requests, and Open MPI retries every send
// that waits for one of its 512 buffers. A backward pass over thousands of keys would make that
// quadratic: each chunk is more urgent than the last, so no window holds it back.
constexpr int kMostSends = 128;

class MpiMessenger final : public Messenger {
 public:
  explicit MpiMessenger(std::shared_ptr<Communicator> communicator)
      : communicator_(std::move(communicator)) {}

  ~MpiMessenger() override {
    if (!Communicator::CheckMpiUsable().ok()) return;
    // All ranks have finished, so what remains is the wait for a frame, and sends that arrived.
    for (size_t i = 0; i < requests_.size(); ++i) {
      if (transfers_[i]->kind == Transfer::kReceiveFrame) Mpi().MPI_Cancel(&requests_[i]);
      Mpi().MPI_Wait(&requests_[i], nullptr);
    }
  }

  void Send(int peer, const Envelope& envelope, std::span<const std::byte> payload) override {
    if (!Communicator::CheckMpiUsable().ok()) return;
    backlog_.push_back({peer, envelope, payload});
    SendWhatFits();
  }

  absl::StatusOr<bool> Poll(Receiver& receiver) override {
    RETURN_IF_ERROR(Communicator::CheckMpiUsable());
    if (!std::exchange(listening_, true)) {
      Transfer& transfer = Track({Transfer::kReceiveFrame});
      Note(Mpi().MPI_Irecv(&transfer.frame, sizeof(StreamFrame), Mpi().ompi_mpi_byte, kMpiAnySource,
                           kFrameTag, communicator_->get(), &requests_.back()),
           kMpiAnySource);
    }
    const std::vector<std::unique_ptr<Transfer>> finished = TakeFinished();
    SendWhatFits();
    RETURN_IF_ERROR(error_);
    for (const std::unique_ptr<Transfer>& transfer : finished) {
      RETURN_IF_ERROR(Deliver(*transfer, receiver));
    }
    return !finished.empty();
  }

  bool busy() const override { return requests_.size() > (listening_ ? 1 : 0); }

  void Abort() override { Communicator::AbandonMpi(); }

 private:
  struct Transfer {
    enum Kind { kSend, kReceiveFrame, kReceivePayload } kind;
    int peer = 0;
    StreamFrame frame;
  };

  struct Message {
    int peer;
    Envelope envelope;
    std::span<const std::byte> payload;
  };

  void SendWhatFits() {
    for (; !backlog_.empty() && sends_ < kMostSends; backlog_.pop_front()) Start(backlog_.front());
  }

  void Start(const Message& message) {
    const auto& [peer, envelope, payload] = message;
    Transfer& transfer = Track({Transfer::kSend, peer, {envelope, payload.size()}});
    Note(Mpi().MPI_Isend(&transfer.frame, sizeof(StreamFrame), Mpi().ompi_mpi_byte, peer, kFrameTag,
                         communicator_->get(), &requests_.back()),
         peer);
    if (payload.empty()) return;
    Track({Transfer::kSend, peer});
    Note(Mpi().MPI_Isend(payload.data(), static_cast<int>(payload.size()), Mpi().ompi_mpi_byte,
                         peer, kPayloadTag, communicator_->get(), &requests_.back()),
         peer);
  }

  // Adds a transfer, whose request is the last of requests_.
  Transfer& Track(const Transfer& transfer) {
    if (transfer.kind == Transfer::kSend) ++sends_;
    requests_.push_back(Mpi().ompi_request_null);
    return *transfers_.emplace_back(std::make_unique<Transfer>(transfer));
  }

  void Note(int code, int peer) {
    if (code == kMpiSuccess) return;
    const std::string other = peer < 0 ? "another rank" : absl::StrCat("rank ", peer);
    error_.Update(MpiStatus(
        code, absl::StrCat("a message between rank ", communicator_->rank(), " and ", other)));
  }

  std::vector<std::unique_ptr<Transfer>> TakeFinished() {
    indices_.resize(requests_.size());
    statuses_.resize(requests_.size());
    int count = 0;
    int code = kMpiSuccess;
    // Open MPI's Testsome looks first and moves data second, so it takes two calls to learn
    // that nothing has happened.
    for (int call = 0; call < 2 && count == 0 && code == kMpiSuccess; ++call) {
      code = Mpi().MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count,
                                indices_.data(), statuses_.data());
    }
    if (code != kMpiErrInStatus) Note(code, kMpiAnySource);
    std::vector<std::unique_ptr<Transfer>> finished;
    for (int i = 0; i < count; ++i) {
      Transfer& transfer = *finished.emplace_back(std::move(transfers_[indices_[i]]));
      if (transfer.kind == Transfer::kSend) --sends_;
      if (transfer.kind == Transfer::kReceiveFrame) transfer.peer = statuses_[i].source;
      if (code == kMpiErrInStatus) Note(statuses_[i].error, transfer.peer);
    }
    std::erase(requests_, Mpi().ompi_request_null);
    std::erase(transfers_, nullptr);
    return finished;
  }

  absl::Status Deliver(const Transfer& transfer, Receiver& receiver) {
    const Envelope& envelope = transfer.frame.envelope;
    if (transfer.kind == Transfer::kSend) return absl::OkStatus();
    if (transfer.kind == Transfer::kReceiveFrame) {
      listening_ = false;
      RETURN_IF_ERROR(Validate(envelope.chunk));
      if (transfer.frame.payload_bytes > 0) {
        ASSIGN_OR_RETURN(const auto place, receiver.Place(transfer.peer, envelope));
        Track({Transfer::kReceivePayload, transfer.peer, transfer.frame});
        Note(Mpi().MPI_Irecv(place.data(), static_cast<int>(place.size()), Mpi().ompi_mpi_byte,
                             transfer.peer, kPayloadTag, communicator_->get(), &requests_.back()),
             transfer.peer);
        return absl::OkStatus();
      }
    }
    return receiver.Receive(transfer.peer, envelope);
  }

  const std::shared_ptr<Communicator> communicator_;
  // These two are parallel arrays.
  std::vector<MpiRequest> requests_;
  std::vector<std::unique_ptr<Transfer>> transfers_;
  // Testsome's output, kept to spare each poll two allocations.
  std::vector<int> indices_;
  std::vector<MpiRequestStatus> statuses_;
  int sends_ = 0;  // How many of the requests are sends.
  std::deque<Message> backlog_;
  bool listening_ = false;
  absl::Status error_;
};

}  // namespace

std::unique_ptr<Messenger> MakeMpiMessenger(std::shared_ptr<Communicator> communicator) {
  return std::make_unique<MpiMessenger>(std::move(communicator));
}

}  // namespace gradsync
