// One rank of a job that uses the public library, and prints how it ended.
//
//   odd_rank MODE FAULT [COORDINATOR]
//
// Rank 1 commits the fault. With "huge", all ranks sum a tensor of over 2 GiB instead.

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/version.h"
#include "gradsync/kv_store.h"

namespace gradsync {
namespace {

std::string_view fault;  // Of this rank.

absl::Status SumHugeTensor(const Options& options) {
  constexpr int32_t kElements = (1 << 29) + (1 << 20);
  const auto indices = std::views::iota(0, kElements);
  std::vector<int32_t> values(indices.begin(), indices.end());
  ASSIGN_OR_RETURN(const auto store, KVStore::Create(options));
  RETURN_IF_ERROR(store->Init({{"huge", {kElements}, DataType::kInt32}}));
  RETURN_IF_ERROR(store->PushPull("huge", ViewOf(values), Reduce::kSum).Wait());
  const auto sum = [workers = store->workers()](int32_t index) { return workers * index; };
  return std::ranges::equal(values, indices, {}, {}, sum) ? absl::OkStatus()
                                                          : absl::DataLossError("the sum is wrong");
}

absl::Status TakeSteps(const Options& given) {
  Options options = given;
  options.timeout = absl::Seconds(2);
  options.deterministic = fault == "option";
  ASSIGN_OR_RETURN(const auto store, KVStore::Create(options));

  std::vector<TensorSpec> specs = {{"weight", {20, 30}}, {"bias", {30}}};
  if (fault == "shape") specs[0].shape = {30, 20};
  if (fault == "type") specs[0].type = DataType::kInt32;
  if (fault == "order") std::swap(specs[0], specs[1]);
  RETURN_IF_ERROR(store->Init(specs));

  const auto submit = [&](std::string_view key, int elements) {
    const auto values = std::make_shared<std::vector<float>>(elements);
    return store->PushPull(key, ViewOf(*values, values), Reduce::kSum);
  };
  for (int step = 0; step < (fault == "steps" ? 2 : 3); ++step) {
    const Ticket bias = fault == "key" ? Ticket() : submit("bias", 30);
    RETURN_IF_ERROR(submit("weight", 600).Wait());
    RETURN_IF_ERROR(bias.Wait());
  }
  return absl::OkStatus();
}

}  // namespace

// The linker takes this in place of the library's.
std::string_view Version() { return fault == "version" ? "0.0.1" : "0.0.2"; }

}  // namespace gradsync

int main(int argc, char** argv) {
  using gradsync::Mode;
  const std::vector<std::string_view> arguments(argv + 1, argv + argc);
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  if (arguments.size() < 2 || rank == nullptr) return 2;
  if (std::string_view(rank) == "1") gradsync::fault = arguments[1];
  if (gradsync::fault == "absent") return pause();
  const auto run = arguments[1] == "huge" ? gradsync::SumHugeTensor : gradsync::TakeSteps;
  const absl::Status status =
      run({.mode = arguments[0] == "ps" ? Mode::kPs : Mode::kAllreduce,
           .coordinator = std::string(arguments.size() > 2 ? arguments[2] : "")});
  std::cout << absl::StrCat("rank ", rank, ": ", status.ok() ? "done" : status.message(), "\n");
  // After any other status, mpirun would not let the other ranks print their errors.
  return 0;
}
