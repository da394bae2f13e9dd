#include "worker/stale_collector.h"

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/status_macros.h"
#include "worker/host_copy.h"

namespace gradsync {
namespace {

using Tensors = std::vector<NamedTensor>;

std::span<float> ValuesOf(const NamedTensor& tensor) {
  return {static_cast<float*>(tensor.values.data), static_cast<size_t>(tensor.values.elements)};
}

Tensors OwnTensor(const Workload& workload) {
  const TensorView own = workload.stale_values().own;
  return {{{.name = "stale", .shape = {own.elements}, .memory = own.memory}, own}};
}

absl::Status Move(const Tensors& all, const Tensors& own, bool to_rank_0, int rank,
                  BoundaryExchange& exchange) {
  std::vector<Parcel> parcels;
  const auto add = [&](int peer, const NamedTensor& tensor, bool sends) {
    parcels.push_back(sends ? Parcel{.peer = peer, .out = ValuesOf(tensor)}
                            : Parcel{.peer = peer, .in = ValuesOf(tensor)});
  };
  if (rank == 0) {
    std::ranges::copy(ValuesOf((to_rank_0 ? own : all)[0]),
                      ValuesOf((to_rank_0 ? all : own)[0]).begin());
    for (int peer = 1; peer < std::ssize(all); ++peer) add(peer, all[peer], !to_rank_0);
  } else {
    add(/*peer=*/0, own[0], to_rank_0);
  }
  return exchange.Swap(parcels, std::make_shared<std::pair<Tensors, Tensors>>(all, own)).Wait();
}

}  // namespace

Tensors RoomForStaleValues(const Workload& workload) {
  Tensors all;
  for (const int64_t elements : workload.stale_values().elements) {
    const auto values = std::make_shared<std::vector<float>>(elements);
    all.push_back({{absl::StrCat("rank.", all.size()), {elements}}, ViewOf(*values, values)});
  }
  return all;
}

absl::StatusOr<Tensors> GatherStaleValues(const Workload& workload, int rank,
                                          BoundaryExchange& exchange) {
  ASSIGN_OR_RETURN(const Tensors own, OnHost(workload.gpu().get(), OwnTensor(workload)));
  Tensors all = rank == 0 ? RoomForStaleValues(workload) : Tensors();
  RETURN_IF_ERROR(Move(all, own, /*to_rank_0=*/true, rank, exchange));
  return all;
}

absl::Status ScatterStaleValues(const Tensors& all, const Workload& workload, int rank,
                                BoundaryExchange& exchange) {
  ASSIGN_OR_RETURN(const Tensors own, OnHost(workload.gpu().get(), OwnTensor(workload)));
  RETURN_IF_ERROR(Move(all, own, /*to_rank_0=*/false, rank, exchange));
  return CopyBack(workload.gpu().get(), own, OwnTensor(workload));
}

}  // namespace gradsync
