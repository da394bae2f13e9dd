#include "control/tracker/tracker_state.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "control/tracker/spanning_tree.h"

namespace gradsync {
namespace {

// A real client sends its claim as soon as it has connected.
constexpr absl::Duration kTimeToClaim = absl::Seconds(10);
constexpr int kMostNodesNamed = 8;

}  // namespace

void TrackerState::Opened(Connection connection, Endpoint remote, Endpoint local) {
  clients_[connection] = {remote, local, age_};
  unregistered_.insert(connection);
  if (std::ssize(clients_) <= limits_.most_clients) return;
  // Close the oldest client that has sent no claim, so that idle connections keep no job out.
  if (unregistered_.size() == 1) {
    output_.Log(absl::StrFormat("turned %s away: %d clients are waiting already", remote.ToString(),
                                limits_.most_clients));
  }
  Forget(*unregistered_.begin());
}

void TrackerState::Receive(Connection from, std::string_view bytes) {
  while (!bytes.empty() && clients_.contains(from)) {
    Client& client = clients_.at(from);
    const size_t due = BytesDue(client);
    if (due == 0) return DropClient(from, "spoke out of turn");
    const std::string_view piece = bytes.substr(0, due - client.partial.size());
    bytes.remove_prefix(piece.size());
    client.partial += piece;
    if (client.partial.size() < due) return;
    const std::string message = std::exchange(client.partial, {});
    if (client.job) {
      NotePort(client, DecodePort(message));
    } else {
      Admit(from, NodeClaim::Decode(message));
    }
  }
}

void TrackerState::Closed(Connection connection) {
  if (clients_.contains(connection)) DropClient(connection, "hung up");
}

void TrackerState::Advance(absl::Duration elapsed) {
  age_ += elapsed;
  const absl::Duration patience = std::min(limits_.timeout, kTimeToClaim);
  while (!unregistered_.empty() &&
         age_ - clients_.at(*unregistered_.begin()).opened_at > patience) {
    Forget(*unregistered_.begin());
  }
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    const auto& [key, job] = *next++;
    if (age_ <= job.deadline) continue;
    CloseJob(key, absl::StrCat("expired after ", absl::FormatDuration(limits_.timeout), " without ",
                               DescribeMissing(job)));
  }
}

size_t TrackerState::BytesDue(const Client& client) const {
  if (!client.job) return NodeClaim::kBytes;
  return jobs_.at(*client.job).parents.empty() || client.port ? 0 : kPortBytes;
}

std::string TrackerState::ReasonToRefuse(const NodeClaim& claim) const {
  const int most = std::min(kMostTrackedWorkers, limits_.most_clients);
  if (std::cmp_greater(claim.total, most)) return absl::StrCat("a job may have ", most, " nodes");
  if (claim.node >= claim.total) return "there is no such node";
  const auto key = gathering_.find(claim.job_id);
  if (key == gathering_.end()) return "";
  const Job& job = jobs_.at(key->second);
  if (std::cmp_not_equal(claim.total, job.total)) {
    return absl::StrCat("that job has ", job.total, " nodes");
  }
  return job.nodes.contains(static_cast<int>(claim.node)) ? "that node is here already" : "";
}

void TrackerState::Admit(Connection from, const NodeClaim& claim) {
  Client& client = clients_.at(from);
  const std::string reason = ReasonToRefuse(claim);
  output_.Send(from, EncodeNumber<uint32_t>(reason.empty() ? 1 : 0));
  if (!reason.empty()) {
    output_.Log(absl::StrFormat("refused %s as node %d of %d in job %d: %s",
                                client.remote.ToString(), claim.node, claim.total, claim.job_id,
                                reason));
    return Forget(from);
  }
  const auto [key, is_new] = gathering_.try_emplace(claim.job_id, from);
  Job& job = jobs_[key->second];
  if (is_new) job = {claim.job_id, static_cast<int>(claim.total), age_ + limits_.timeout};
  unregistered_.erase(from);
  client.job = key->second;
  client.node = static_cast<int>(claim.node);
  job.nodes[client.node] = from;
  if (std::ssize(job.nodes) == job.total) PlanTree(job);
}

void TrackerState::PlanTree(Job& job) {
  gathering_.erase(job.id);
  job.deadline = age_ + limits_.timeout;
  std::vector<uint32_t> hosts;
  hosts.reserve(job.total);
  for (const auto& [node, connection] : job.nodes)
    hosts.push_back(clients_.at(connection).remote.ip);
  job.parents = SpanningTree(hosts);
  std::vector<uint16_t> children(job.total);
  for (const std::optional<int> parent : job.parents) {
    if (parent) ++children[*parent];
  }
  for (const auto& [node, connection] : job.nodes)
    output_.Send(connection, EncodeNumber(children[node]));
}

void TrackerState::NotePort(Client& client, uint16_t port) {
  client.port = port;
  Job& job = jobs_.at(*client.job);
  if (++job.ports < job.total) return;
  for (const auto& [node, connection] : job.nodes) {
    Endpoint endpoint = {kNoParent, 0xffff};
    if (const std::optional<int> above = job.parents[node]) {
      const Client& parent = clients_.at(job.nodes.at(*above));
      const Client& child = clients_.at(connection);
      // A parent that came over loopback is on our host, which the child knows by another address.
      const bool ours = parent.remote.is_loopback() && !child.remote.is_loopback();
      endpoint = {ours ? child.local.ip : parent.remote.ip, *parent.port};
    }
    output_.Send(connection, EncodeEndpoint(endpoint));
  }
  CloseJob(*client.job, absl::StrCat("has its tree of ", job.total));
}

void TrackerState::DropClient(Connection connection, std::string_view how) {
  const Client& client = clients_.at(connection);
  if (!client.job) return Forget(connection);
  const JobKey key = *client.job;
  Job& job = jobs_.at(key);
  const std::string who =
      absl::StrFormat("node %d at %s %s", client.node, client.remote.ToString(), how);
  // The others have been told their children, and the protocol cannot take that back.
  if (!job.parents.empty()) return CloseJob(key, absl::StrCat("is given up: ", who));
  const std::string event = absl::StrCat("lacked ", DescribeMissing(job), " when ", who);
  if (job.nodes.size() == 1) return CloseJob(key, event);
  output_.Log(absl::StrCat("job ", job.id, " ", event));
  job.nodes.erase(client.node);
  Forget(connection);
}

std::string TrackerState::DescribeMissing(const Job& job) const {
  const bool gathering = job.parents.empty();
  const int count = job.total - (gathering ? static_cast<int>(job.nodes.size()) : job.ports);
  std::vector<int> named;
  for (int node = 0; std::ssize(named) < std::min(count, kMostNodesNamed); ++node) {
    if (gathering ? !job.nodes.contains(node) : !clients_.at(job.nodes.at(node)).port) {
      named.push_back(node);
    }
  }
  return absl::StrCat(
      gathering ? "" : "a port from ", count == 1 ? "node " : "nodes ", absl::StrJoin(named, ", "),
      count > kMostNodesNamed ? absl::StrCat(" and ", count - kMostNodesNamed, " more") : "");
}

void TrackerState::CloseJob(JobKey key, std::string_view event) {
  const Job job = std::move(jobs_.extract(key).mapped());
  output_.Log(absl::StrCat("job ", job.id, " ", event));
  if (job.parents.empty()) gathering_.erase(job.id);
  for (const auto& [node, connection] : job.nodes) Forget(connection);
}

void TrackerState::Forget(Connection connection) {
  clients_.erase(connection);
  unregistered_.erase(connection);
  output_.Close(connection);
}

}  // namespace gradsync
