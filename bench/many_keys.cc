// One rank of a job with many keys. Rank 0 prints its median CPU seconds for declaring them all,
// and for a step that sums them all.
//
//   many_keys MODE KEYS KEYS_PER_GROUP ELEMENTS

#include <algorithm>
#include <ctime>
#include <iostream>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "gradsync/kv_store.h"

namespace gradsync {
namespace {

using Groups = std::vector<std::vector<TensorSpec>>;

constexpr int kRounds = 3;
constexpr int kStepsPerRound = 3;

// Of all threads.
double CpuSeconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

double Median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

// The last key goes first, as in a backward pass.
absl::StatusOr<double> TimeStep(KVStore& store, const Groups& groups, std::span<float> values) {
  std::ranges::fill(values, 1);
  RETURN_IF_ERROR(store.Barrier().Wait());
  const double start = CpuSeconds();
  std::vector<Ticket> tickets;
  for (const TensorSpec& spec : groups | std::views::join | std::views::reverse) {
    const std::span tensor = values.subspan(tickets.size() * spec.shape[0], spec.shape[0]);
    tickets.push_back(store.PushPull(spec.name, ViewOf(tensor), Reduce::kSum));
  }
  for (const Ticket& ticket : tickets | std::views::reverse) RETURN_IF_ERROR(ticket.Wait());
  const double seconds = CpuSeconds() - start;
  if (std::ranges::count(values, store.workers()) != std::ssize(values)) {
    return absl::DataLossError("a sum is wrong");
  }
  return seconds;
}

absl::Status Run(Mode mode, int keys, int keys_per_group, int64_t elements) {
  Groups groups;
  for (int key = 0; key < keys; ++key) {
    if (key % keys_per_group == 0) groups.emplace_back();
    groups.back().push_back({absl::StrCat("layers.", key, ".weight"), {elements}});
  }
  std::vector<float> values(keys * elements);
  ASSIGN_OR_RETURN(const auto store, KVStore::Create({.mode = mode}));
  std::vector<double> init_seconds;
  std::vector<double> step_seconds;
  for (int round = 0; round < kRounds; ++round) {
    RETURN_IF_ERROR(store->Barrier().Wait());
    const double start = CpuSeconds();
    for (const auto& group : groups) RETURN_IF_ERROR(store->Init(group));
    init_seconds.push_back(CpuSeconds() - start);
    for (int step = 0; step < kStepsPerRound; ++step) {
      ASSIGN_OR_RETURN(step_seconds.emplace_back(), TimeStep(*store, groups, values));
    }
    for (const auto& group : groups) RETURN_IF_ERROR(store->Release(group[0].name));
  }
  if (store->rank() == 0) std::cout << Median(init_seconds) << " " << Median(step_seconds) << "\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace gradsync

int main(int argc, char** argv) {
  using gradsync::Mode;
  if (argc != 5) return 2;
  const absl::Status status =
      gradsync::Run(std::string_view(argv[1]) == "ps" ? Mode::kPs : Mode::kAllreduce,
                    std::stoi(argv[2]), std::stoi(argv[3]), std::stoi(argv[4]));
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
