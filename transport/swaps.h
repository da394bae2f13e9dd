#ifndef GRADSYNC_TRANSPORT_SWAPS_H_
#define GRADSYNC_TRANSPORT_SWAPS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/boundary_exchange.h"
#include "core/scheduler.h"
#include "transport/messenger.h"

namespace gradsync {

// One rank's side of the boundary exchange's protocol, without a thread or a clock.
//
// A rank that starts a swap tells each peer how much it expects. Only then does that peer send, so
// every chunk lands in its final place, and a rank that lags holds nothing for the others. Each
// chunk is answered by a credit.
class Swaps final : public Receiver {
 public:
  // `on_traffic` is told of each chunk that has come, or has been answered.
  Swaps(Sender& sender, std::function<void(Traffic)> on_traffic)
      : sender_(sender), on_traffic_(std::move(on_traffic)) {}

  // `on_done` may be called before this returns.
  absl::Status Start(const std::vector<Parcel>& parcels, std::function<void()> on_done);

  bool idle() const { return running_.empty(); }

  absl::StatusOr<std::span<std::byte>> Place(int peer, const Envelope& envelope) override;
  absl::Status Receive(int peer, const Envelope& envelope) override;

 private:
  struct Running {
    std::map<int, Parcel> parcels;  // By peer.
    int64_t bytes_left = 0;         // To come, or to be answered.
    std::function<void()> on_done;
  };

  // Empty unless the swap is running and has one for `peer`.
  Parcel ParcelOf(uint32_t swap, int peer) const;
  absl::Status Release(uint32_t swap, int peer, uint64_t expected_elements);
  void SendWhatFits(int peer);
  void Count(uint32_t swap, Traffic traffic);

  Sender& sender_;
  const std::function<void(Traffic)> on_traffic_;
  uint32_t next_swap_ = 0;
  std::map<uint32_t, Running> running_;
  // For swaps that have not started here: by swap, each peer and the elements that it expects.
  std::multimap<uint32_t, std::pair<int, uint64_t>> early_requests_;
  std::map<int, Scheduler> schedulers_;  // By peer.
};

}  // namespace gradsync

#endif  // GRADSYNC_TRANSPORT_SWAPS_H_
