#include "control/tracker/client.h"

#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/status_macros.h"

namespace gradsync {
namespace {

constexpr absl::Duration kRedialPeriod = absl::Milliseconds(200);

class TrackerSession {
 public:
  TrackerSession(Address tracker, const NodeClaim& claim, absl::Duration timeout)
      : tracker_(std::move(tracker)),
        name_(absl::StrCat("the tracker at ", tracker_.ToString())),
        claim_(claim),
        timeout_(timeout),
        deadline_(Now() + timeout) {}

  absl::StatusOr<TreePlace> Run(uint32_t own_ip) {
    RETURN_IF_ERROR(Connect(own_ip));
    RETURN_IF_ERROR(MakeClaim());
    TreePlace place;
    ASSIGN_OR_RETURN(place.children, AwaitChildren());
    if (place.children > 0) {
      ASSIGN_OR_RETURN(place.listener, Listen());
    }
    // Start a new deadline, since the last rank may have registered just before the old one.
    deadline_ = Now() + timeout_;
    const absl::StatusOr<std::string> parent =
        Ask(EncodePort(place.children > 0 ? place.listener.local().port : 0), kEndpointBytes);
    if (!parent.ok()) return Incomplete(parent.status());
    if (const Endpoint endpoint = DecodeEndpoint(*parent); endpoint.ip != kNoParent) {
      place.parent = endpoint;
    }
    return place;
  }

 private:
  // The tracker may be started after its clients.
  absl::Status Connect(uint32_t own_ip) {
    ASSIGN_OR_RETURN(const Endpoint endpoint, Resolve(tracker_.host, tracker_.port));
    for (;; absl::SleepFor(kRedialPeriod)) {
      absl::StatusOr<Socket> socket = Socket::Connect(endpoint, own_ip, deadline_);
      if (socket.ok()) {
        socket_ = *std::move(socket);
        return absl::OkStatus();
      }
      if (Now() + kRedialPeriod < deadline_) continue;
      return absl::UnavailableError(absl::StrFormat("cannot reach %s within %s: %s", name_,
                                                    absl::FormatDuration(timeout_),
                                                    socket.status().message()));
    }
  }

  absl::Status MakeClaim() const {
    const absl::StatusOr<std::string> answer = Ask(claim_.Encode(), sizeof(uint32_t));
    if (!answer.ok()) {
      return absl::UnavailableError(
          absl::StrCat(name_, " is full, or is no tracker: ", answer.status().message()));
    }
    if (*answer == EncodeNumber<uint32_t>(1)) return absl::OkStatus();
    if (*answer != EncodeNumber<uint32_t>(0)) return NoTracker();
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s refused rank %d of %d in job %d: another process has that rank, or the job has another "
        "size; give each job a job_id of its own",
        name_, claim_.node, claim_.total, claim_.job_id));
  }

  absl::StatusOr<int> AwaitChildren() const {
    const absl::StatusOr<std::string> answer = socket_.ReadAll(sizeof(uint16_t), deadline_);
    if (!answer.ok()) return Incomplete(answer.status());
    std::string_view bytes = *answer;
    const int children = TakeNumber<uint16_t>(bytes);
    if (children > 2) return NoTracker();
    return children;
  }

  // On the tracker's own host its name may resolve to loopback, while the children are on other
  // hosts. Then listen on every address.
  absl::StatusOr<Socket> Listen() const {
    const Endpoint own = socket_.local();
    const bool everywhere = own.is_loopback() && IsHostName(tracker_.host);
    absl::StatusOr<Socket> listener = Socket::Listen({everywhere ? 0 : own.ip});
    if (listener.ok()) return listener;
    return absl::UnavailableError(absl::StrFormat("rank %d cannot listen for its children: %s",
                                                  claim_.node, listener.status().message()));
  }

  absl::StatusOr<std::string> Ask(std::string_view question, size_t answer_bytes) const {
    RETURN_IF_ERROR(socket_.WriteAll(question, deadline_));
    return socket_.ReadAll(answer_bytes, deadline_);
  }

  absl::Status NoTracker() const {
    return absl::FailedPreconditionError(
        absl::StrCat("what listens at ", tracker_.ToString(), " is no tracker"));
  }

  absl::Status Incomplete(const absl::Status& cause) const {
    if (absl::IsDeadlineExceeded(cause)) {
      return absl::DeadlineExceededError(
          absl::StrFormat("not all %d ranks of job %d joined within %s; %s logs which are missing",
                          claim_.total, claim_.job_id, absl::FormatDuration(timeout_), name_));
    }
    return absl::UnavailableError(absl::StrFormat(
        "%s hung up before job %d was whole: the job expired or lost a rank, or the tracker ended",
        name_, claim_.job_id));
  }

  const Address tracker_;
  const std::string name_;
  const NodeClaim claim_;
  const absl::Duration timeout_;
  absl::Time deadline_;
  Socket socket_;
};

}  // namespace

absl::StatusOr<TreePlace> AskTracker(const Address& tracker, const NodeClaim& claim,
                                     uint32_t own_ip, absl::Duration timeout) {
  return TrackerSession(tracker, claim, timeout).Run(own_ip);
}

}  // namespace gradsync
