#ifndef GRADSYNC_CONTROL_TRACKER_TRACKER_STATE_H_
#define GRADSYNC_CONTROL_TRACKER_TRACKER_STATE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "base/endpoint.h"
#include "control/tracker/protocol.h"

namespace gradsync {

struct TrackerLimits {
  // For all of a job's clients to register, and again for their ports.
  absl::Duration timeout = absl::Minutes(10);
  int most_clients = 2 * kMostTrackedWorkers;  // Connected at one time.
};

// The tracker's decisions, without sockets or clocks. What it holds grows with the clients that are
// connected, and never with the numbers that they send.
class TrackerState {
 public:
  // Each new connection has a larger number than all before it.
  using Connection = int64_t;

  // Its methods must not call the state.
  class Output {
   public:
    // A connection gets 12 bytes at most, in all.
    virtual void Send(Connection to, std::string_view bytes) = 0;
    // The state has forgotten the connection. Called once for each, whoever hung up.
    virtual void Close(Connection connection) = 0;
    virtual void Log(std::string_view line) = 0;

   protected:
    ~Output() = default;
  };

  TrackerState(TrackerLimits limits, Output& output) : limits_(limits), output_(output) {}

  // `local` is where the client has reached us.
  void Opened(Connection connection, Endpoint remote, Endpoint local);

  // These two ignore a connection that is closed. Bytes may be cut anywhere.
  void Receive(Connection from, std::string_view bytes);
  void Closed(Connection connection);

  void Advance(absl::Duration elapsed);

 private:
  // A job is keyed by its first client's connection, since its id is free again once all have
  // registered.
  using JobKey = Connection;

  struct Client {
    Endpoint remote;
    Endpoint local;
    absl::Duration opened_at;
    std::string partial;  // The bytes so far of its next message.
    std::optional<JobKey> job;
    int node = 0;
    std::optional<uint16_t> port;
  };

  struct Job {
    uint64_t id = 0;
    int total = 0;
    absl::Duration deadline;
    std::map<int, Connection> nodes;
    std::vector<std::optional<int>> parents;  // Empty until all have come.
    int ports = 0;
  };

  size_t BytesDue(const Client& client) const;
  std::string ReasonToRefuse(const NodeClaim& claim) const;
  void Admit(Connection from, const NodeClaim& claim);
  void PlanTree(Job& job);
  void NotePort(Client& client, uint16_t port);
  void DropClient(Connection connection, std::string_view how);
  std::string DescribeMissing(const Job& job) const;
  void CloseJob(JobKey key, std::string_view event);
  void Forget(Connection connection);

  const TrackerLimits limits_;
  Output& output_;
  absl::Duration age_;
  std::map<Connection, Client> clients_;
  std::set<Connection> unregistered_;  // The clients that have not sent a claim yet.
  std::map<JobKey, Job> jobs_;
  std::map<uint64_t, JobKey> gathering_;  // By id, the jobs that still lack a client.
};

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_TRACKER_TRACKER_STATE_H_
