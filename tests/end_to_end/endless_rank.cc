// One rank that sums a tensor until its job fails, and prints why.
//
//   RANK=R WORLD_SIZE=N endless_rank TRACKER TIMEOUT

#include <iostream>
#include <vector>

#include "base/status_macros.h"
#include "gradsync/kv_store.h"

namespace gradsync {
namespace {

absl::Status SumForEver(const Options& options) {
  std::vector<float> values(1 << 20);
  ASSIGN_OR_RETURN(const auto store, KVStore::Create(options));
  RETURN_IF_ERROR(store->Init({{"w", {std::ssize(values)}}}));
  RETURN_IF_ERROR(store->Barrier().Wait());
  std::cerr << "summing\n";
  while (true) RETURN_IF_ERROR(store->PushPull("w", ViewOf(values), Reduce::kSum).Wait());
}

}  // namespace
}  // namespace gradsync

int main(int argc, char** argv) {
  gradsync::Options options;
  if (argc != 3 || !absl::ParseDuration(argv[2], &options.timeout)) return 2;
  options.tracker = argv[1];
  std::cerr << gradsync::SumForEver(options).message() << "\n";
  return 1;
}
