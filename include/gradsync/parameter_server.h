#ifndef GRADSYNC_PARAMETER_SERVER_H_
#define GRADSYNC_PARAMETER_SERVER_H_

#include <cstdint>
#include <string_view>

#include "gradsync/tensor.h"
#include "gradsync/ticket.h"

namespace gradsync {

// The classic parameter server: the shards hold the weights, and apply Options::server_optimizer
// to the gradients that workers push.
//
// Keys come from KVStore::Init and follow its rules. They must be float32, without compression. A
// rank must make the same call, with the same arguments, for all keys of a group. The shards keep
// assigned values until the job ends. All methods are thread-safe.
class ParameterServer {
 public:
  // What a shard keeps for each weight. The moments start at zero.
  enum class Slot {
    kWeights,
    kFirstMoment,   // SGD's momentum, or Adam's mean.
    kSecondMoment,  // Adam's mean square.
  };

  // Stores rank 0's tensor on the shards. Every rank calls it, for the weights before any other
  // slot. `updates` is the optimizer's step count so far, for a training that resumes.
  virtual Ticket Assign(std::string_view key, TensorView tensor, Slot slot = Slot::kWeights,
                        int64_t updates = 0) = 0;

  // Ends once the gradient has been applied and the staleness bound lets this rank go on. At
  // staleness 0 the mean of the ranks' gradients makes one update. Otherwise each gradient makes an
  // update on arrival, with `learning_rate` divided by the number of workers.
  virtual Ticket Push(std::string_view key, TensorView gradient, double learning_rate) = 0;

  // Replaces `tensor` with what the shards hold now. It waits for no other rank.
  virtual Ticket Pull(std::string_view key, TensorView tensor, Slot slot = Slot::kWeights) = 0;

  // Push, then a Pull of the weights into the same memory, chunk by chunk. That keeps both
  // directions of the link busy.
  virtual Ticket Exchange(std::string_view key, TensorView gradient, double learning_rate) = 0;

 protected:
  ~ParameterServer() = default;
};

}  // namespace gradsync

#endif  // GRADSYNC_PARAMETER_SERVER_H_
