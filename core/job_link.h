#ifndef GRADSYNC_CORE_JOB_LINK_H_
#define GRADSYNC_CORE_JOB_LINK_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace gradsync {

// How many operations of a key one rank has seen through each stage.
struct KeyStanding {
  std::string name;
  int64_t submitted = 0;
  int64_t started = 0;
  int64_t finished = 0;
  std::string lacks;  // A key that is fused with it, and keeps it from starting.
  uint32_t group = 0;
  int64_t slack = 0;  // By how many operations its last may be ahead of another rank, and yet end.
};

// What a worker needs of the control plane. Thread-safe.
class JobLink {
 public:
  class Listener {
   public:
    // The job's first failure, wherever it happened.
    virtual void OnJobFailed(const absl::Status& status) = 0;
    // `rank` has left after that many operations, so a later one could never end.
    virtual void OnPeerLeft(int rank, int64_t operations) = 0;

    // These tell a stalled job from a slow one. The first grows with every operation, finished
    // chunk and wait.
    virtual int64_t CountEvents() const = 0;
    virtual bool HasBlockedCaller() const = 0;
    virtual std::vector<KeyStanding> Standings() const = 0;

   protected:
    ~Listener() = default;
  };

  virtual ~JobLink() = default;

  // Replaces the listener, and tells the new one what has already happened. The old one is not
  // called after this returns. May be null.
  virtual void SetListener(Listener* listener) = 0;

  // Blocks until every worker has made as many calls. Gives all of them InvalidArgument, with the
  // first claim that differs, unless they made the same claims.
  virtual absl::Status Agree(const std::vector<std::string>& claims) = 0;

  // Fails the job with an error that arose here.
  virtual void Fail(const absl::Status& status) = 0;

  // Fails the job with an error that may only be the echo of another process's death. If so, that
  // process gets the blame instead.
  virtual void Suspect(const absl::Status& status) = 0;

  // Tells the listeners that this worker has left, as Leave does, but blocks only until every
  // worker has made this call. By then the listener has heard of them all, and the job goes on.
  virtual absl::Status PrepareToLeave(int64_t operations) = 0;

  // Blocks until every worker has left or the job has failed, and says which.
  virtual absl::Status Leave(int64_t operations) = 0;
};

}  // namespace gradsync

#endif  // GRADSYNC_CORE_JOB_LINK_H_
