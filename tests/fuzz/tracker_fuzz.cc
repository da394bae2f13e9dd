// What a tracker and its ranks read from a socket. The first byte chooses the reader.

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "control/tracker/neighbours.h"
#include "control/tracker/tracker_state.h"
#include "tests/fuzz/fuzz.h"
#include "transport/frame_reader.h"

namespace gradsync::tracker_fuzz {
namespace {

constexpr TrackerLimits kLimits = {.timeout = absl::Seconds(20), .most_clients = 8};

// Whatever its clients do, the tracker must keep its limits, forget them all in the end, and then
// serve a job.
class TrackerClients final : private TrackerState::Output {
 public:
  void Run(Input& input) {
    while (!input.empty()) Step(input);
    state_.Advance(kLimits.timeout + absl::Seconds(1));
    Require(open_.empty());
    const Connection honest = Open(1);
    state_.Receive(honest, NodeClaim{0, 1, 0}.Encode() + EncodePort(0));
    Require(open_.empty() && last_words_.size() == 12);
  }

 private:
  using Connection = TrackerState::Connection;

  void Send(Connection to, std::string_view bytes) override {
    Require(open_.contains(to) && (open_[to] += bytes).size() <= 12);
  }
  void Close(Connection connection) override {
    Require(open_.contains(connection));
    last_words_ = open_.extract(connection).mapped();
  }
  void Log(std::string_view line) override { Require(line.size() < 200); }

  Connection Open(uint32_t network) {
    open_[++last_] = "";
    state_.Opened(last_, {network << 24 | 1, 1}, {1, 1});
    Require(std::ssize(open_) <= kLimits.most_clients);
    return last_;
  }

  void Step(Input& input) {
    const int action = input.Choose(6);
    const Connection recent = last_ - input.Choose(10);
    if (action == 0) Open(input.Number(1));
    if (action == 1) state_.Receive(recent, input.Take(input.Choose(32)));
    if (action == 2) state_.Receive(recent, EncodePort(1));
    if (action == 3) state_.Closed(recent);
    if (action == 4) state_.Advance(absl::Seconds(input.Choose(16)));
    if (action == 5) {
      const NodeClaim claim = {input.Number(1) % 3, input.Number(1) % 10, input.Number(1) % 10};
      state_.Receive(Open(input.Number(1)), claim.Encode());
    }
  }

  Connection last_ = 0;
  std::map<Connection, std::string> open_;  // With what each was sent.
  std::string last_words_;
  TrackerState state_{kLimits, *this};
};

// Every payload has memory of just its size, so the sanitizer sees any write beyond it.
class DataReader final : private Receiver {
 public:
  void Run(Input& input) {
    const size_t most = 1 + input.Choose(64);
    FrameReader reader(/*peer=*/1);
    while (!input.empty()) {
      const std::span<std::byte> space = reader.Space();
      Require(!space.empty());
      const std::string_view bytes = input.Take(std::min(most, space.size()));
      std::ranges::copy(std::as_bytes(std::span(bytes)), space.begin());
      if (!reader.Advance(bytes.size(), *this).ok()) return;
    }
  }

 private:
  absl::StatusOr<std::span<std::byte>> Place(int, const Envelope& envelope) override {
    Require(Validate(envelope.chunk).ok());
    payload_ = std::vector<std::byte>(std::min<int64_t>(envelope.chunk.bytes, 1024));
    return std::span(payload_);
  }
  absl::Status Receive(int, const Envelope& envelope) override {
    Require(Validate(envelope.chunk).ok());
    return absl::OkStatus();
  }

  std::vector<std::byte> payload_;
};

// An invitation that is accepted must be fit to pass on to a child, and to give to gRPC.
void ReadInvitation(Input& input) {
  const Endpoint sender = {static_cast<uint32_t>(input.Number(1)) << 24 | 1};
  std::string bytes(input.Rest());
  bytes.resize(Invitation::kBytes);
  const std::optional<Invitation> invitation = Invitation::Decode(bytes, sender);
  if (!invitation) return;
  Require(invitation->coordinator.ip != 0);
  Require(sender.is_loopback() || !invitation->coordinator.is_loopback());
  Require(std::ranges::all_of(invitation->token, absl::ascii_isgraph));
  Require(Invitation::Decode(invitation->Encode(), sender)->Encode() == invitation->Encode());
}

}  // namespace

void Fuzz(Input input) {
  const int reader = input.Choose(3);
  if (reader == 0) TrackerClients().Run(input);
  if (reader == 1) DataReader().Run(input);
  if (reader == 2) ReadInvitation(input);
}

const FuzzTarget kTarget("tracker", Fuzz);

}  // namespace gradsync::tracker_fuzz
