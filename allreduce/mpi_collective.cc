#include "allreduce/mpi_collective.h"

#include <list>
#include <utility>

#include "core/data_type.h"
#include "core/status_macros.h"
#include "transport/mpi_world.h"

namespace gradsync {
namespace {

MPI_Datatype MpiTypeOf(DataType type) {
  switch (type) {
    case DataType::kFloat32:
      return MPI_FLOAT;
    case DataType::kFloat64:
      return MPI_DOUBLE;
    case DataType::kInt32:  // Unsigned, so that overflow wraps.
      return MPI_UINT32_T;
    case DataType::kInt64:
      return MPI_UINT64_T;
  }
  return MPI_DATATYPE_NULL;
}

class MpiCollective final : public Collective {
 public:
  explicit MpiCollective(std::shared_ptr<Communicator> communicator)
      : communicator_(std::move(communicator)) {}

  absl::Status Launch(const Chunk& chunk) override {
    const bool bits = chunk.header.op == Op::kBitOr;
    const int count = static_cast<int>(chunk.header.bytes / (bits ? 1 : SizeOf(chunk.header.type)));
    Call& call = calls_.emplace_back(Call{.id = chunk.header.id});
    const void* input = MPI_IN_PLACE;
    // With fewer elements than ranks Open MPI falls back on a ring, which cannot work in place.
    if (count < communicator_->size()) {
      call.input.assign(chunk.data.begin(), chunk.data.end());
      input = call.input.data();
    }
    return MpiStatus(MPI_Iallreduce(input, chunk.data.data(), count,
                                    bits ? MPI_UINT8_T : MpiTypeOf(chunk.header.type),
                                    bits ? MPI_BOR : MPI_SUM, communicator_->get(), &call.request),
                     "MPI_Iallreduce");
  }

  absl::StatusOr<std::vector<ChunkId>> Poll() override {
    std::vector<ChunkId> ended;
    for (auto call = calls_.begin(); call != calls_.end();) {
      int done = 0;
      RETURN_IF_ERROR(
          MpiStatus(MPI_Test(&call->request, &done, MPI_STATUS_IGNORE), "MPI_Iallreduce"));
      if (done) ended.push_back(call->id);
      call = done ? calls_.erase(call) : std::next(call);
    }
    return ended;
  }

 private:
  struct Call {
    ChunkId id;
    std::vector<std::byte> input;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  const std::shared_ptr<Communicator> communicator_;
  std::list<Call> calls_;
};

}  // namespace

std::unique_ptr<Collective> MakeMpiCollective(std::shared_ptr<Communicator> communicator) {
  return std::make_unique<MpiCollective>(std::move(communicator));
}

}  // namespace gradsync
