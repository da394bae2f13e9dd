#include "control/stall.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace gradsync {
namespace {

using Key = v1::Quiet::Key;

constexpr size_t kMostNamed = 3;

struct WorkerKey {
  const QuietWorker* worker;
  const Key* key;
};

std::string List(std::vector<std::string> items, std::string_view separator) {
  if (const size_t count = items.size(); count > kMostNamed) {
    items.resize(kMostNamed);
    items.push_back(absl::StrCat("and ", count - kMostNamed, " more"));
  }
  return absl::StrJoin(items, separator);
}

v1::Quiet QuietOf(const ControlPlane::Listener& worker) {
  v1::Quiet quiet;
  quiet.set_blocked(worker.HasBlockedCaller());
  for (const KeyProgress& progress : worker.ProgressOfKeys()) {
    v1::Quiet::Key& key = *quiet.add_keys();
    key.set_name(progress.name);
    key.set_submitted(progress.submitted);
    key.set_started(progress.started);
    key.set_finished(progress.finished);
    key.set_missing_fused_key(progress.missing_fused_key);
    key.set_group(progress.group);
    key.set_slack(progress.slack);
  }
  return quiet;
}

// Returns the minimum and maximum of one count over the workers.
std::pair<int64_t, int64_t> RangeOf(int64_t (Key::*count)() const,
                                    const std::vector<WorkerKey>& on_workers) {
  const auto of = [&](const WorkerKey& each) { return (each.key->*count)(); };
  const auto [least, most] = std::ranges::minmax(on_workers, {}, of);
  return {of(least), of(most)};
}

// Whether an operation on this key can still finish. A key that all workers have started may yet be
// stuck behind another key of its group, which only some have started and which fills their
// windows. That happens only if a worker waits before it has submitted its whole group.
bool CanStillFinish(const std::vector<WorkerKey>& on_workers,
                    const std::set<uint32_t>& uneven_groups) {
  if (RangeOf(&Key::slack, on_workers).second > 0) {
    const int64_t slowest = RangeOf(&Key::started, on_workers).first;
    return std::ranges::any_of(on_workers, [&](const WorkerKey& each) {
      const Key& key = *each.key;
      return key.finished() < key.started() &&
             static_cast<double>(key.started()) - slowest <= key.slack();
    });
  }
  const auto [least_finished, most_finished] = RangeOf(&Key::finished, on_workers);
  if (least_finished < most_finished) return true;
  return least_finished < RangeOf(&Key::started, on_workers).first &&
         !uneven_groups.contains(on_workers[0].key->group());
}

std::string WhoIsBehind(std::string_view name, const std::vector<WorkerKey>& on_workers) {
  const WorkerKey ahead =
      std::ranges::max(on_workers, {}, [](const WorkerKey& h) { return h.key->submitted(); });
  std::vector<std::string> behind;
  for (const WorkerKey& each : on_workers) {
    if (each.key->submitted() < ahead.key->submitted()) behind.push_back(each.worker->name);
  }
  if (behind.empty()) return "";
  return absl::StrFormat("%s %s not submitted key '%s', as %s has", List(behind, ", "),
                         behind.size() == 1 ? "has" : "have", name, ahead.worker->name);
}

}  // namespace

std::optional<v1::ToCoordinator> QuietWatch::Look(const ControlPlane::Listener& worker,
                                                  absl::Duration elapsed, absl::Duration timeout) {
  const int64_t events = worker.CountEvents();
  quiet_for_ =
      std::exchange(events_seen_, events) == events ? quiet_for_ + elapsed : absl::ZeroDuration();
  const bool quiet = quiet_for_ > timeout / 2;
  if (std::exchange(said_quiet_, quiet) == quiet) return std::nullopt;
  v1::ToCoordinator message;
  if (quiet) {
    *message.mutable_quiet() = QuietOf(worker);
  } else {
    message.set_active(true);
  }
  return message;
}

Stall ExplainStall(std::span<const QuietWorker> workers) {
  std::map<std::string_view, std::vector<WorkerKey>> keys;
  for (const QuietWorker& worker : workers) {
    for (const Key& key : worker.quiet->keys()) keys[key.name()].push_back({&worker, &key});
  }
  std::set<uint32_t> uneven_groups;
  for (const auto& [name, on_workers] : keys) {
    const auto [least, most] = RangeOf(&Key::started, on_workers);
    if (least < most) uneven_groups.insert(on_workers[0].key->group());
  }
  std::vector<std::string> causes;
  std::string held_back;
  for (const auto& [name, on_workers] : keys) {
    if (CanStillFinish(on_workers, uneven_groups)) return {};
    if (std::string behind = WhoIsBehind(name, on_workers); !behind.empty())
      causes.push_back(std::move(behind));
    if (const std::string& missing = on_workers[0].key->missing_fused_key();
        held_back.empty() && !missing.empty()) {
      held_back = absl::StrFormat(
          "no worker has submitted key '%s', without which key '%s' cannot travel", missing, name);
    }
  }
  if (causes.empty() && !held_back.empty()) causes.push_back(held_back);
  if (causes.empty()) return {};
  if (const auto early = std::ranges::find_if(workers, &QuietWorker::in_init);
      early != workers.end()) {
    causes.insert(causes.begin(), absl::StrCat(early->name, " waits in Init"));
  }
  const auto waits = [](const QuietWorker& worker) {
    return worker.quiet->blocked() || worker.in_init || worker.left;
  };
  return {std::ranges::all_of(workers, waits), List(causes, "; ")};
}

}  // namespace gradsync
