#include "models/sage.h"

#include <ATen/ops/_embedding_bag_forward_only.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include "models/torch_support.h"

namespace gradsync {

NeighbourMean::Rows::Rows(Adjacency adjacency, at::Device device) {
  const auto place = [&](std::vector<int32_t>& indices) {
    const int64_t size = std::ssize(indices);
    return TensorOf(std::move(indices), {size}).to(device);
  };
  offsets = place(adjacency.offsets);
  columns = place(adjacency.columns);
}

// A bag of embeddings is the product with a sparse matrix of ones. Its kernel (on x86, FBGEMM's)
// keeps up with MKL's for a CSR tensor, and needs no array of those ones.
at::Tensor NeighbourMean::Rows::Sum(const at::Tensor& values) const {
  if (columns.numel() == 0) return values.new_zeros({offsets.numel() - 1, values.size(1)});
  return std::get<0>(at::_embedding_bag_forward_only(
      values, columns, offsets, /*scale_grad_by_freq=*/false, /*mode=*/0, /*sparse=*/false,
      /*per_sample_weights=*/{}, /*include_last_offset=*/true));
}

NeighbourMean::NeighbourMean(Adjacency neighbours, int64_t known_nodes, at::Device device) {
  // Edges go both ways, so without a boundary the matrix is its own transpose.
  const bool is_symmetric = known_nodes == neighbours.rows();
  if (!is_symmetric)
    transposed_ = Rows(Transposed(neighbours, static_cast<int32_t>(known_nodes)), device);
  neighbours_ = Rows(std::move(neighbours), device);
  if (is_symmetric) transposed_ = neighbours_;
  weights_ = neighbours_.offsets.diff().clamp_min(1).to(at::kFloat).reciprocal().unsqueeze(1);
}

at::Tensor NeighbourMean::Forward(const at::Tensor& known) const {
  return neighbours_.Sum(known).mul_(weights_);
}

at::Tensor NeighbourMean::Backward(const at::Tensor& gradient) const {
  return transposed_.Sum(gradient.mul(weights_));
}

// bernoulli_ draws 64 bits for each element, one at a time, and would take a sixth of a step.
at::Tensor DropoutMask(const at::Tensor& values, double share, at::Generator& generator) {
  constexpr double kLevels = 1 << 16;
  const double dropped = std::min(std::round(share * kLevels), kLevels - 1);
  const at::Tensor bits =
      values.new_empty({(values.numel() + 3) / 4}, at::kLong)
          .random_(std::numeric_limits<int64_t>::min(), std::nullopt, generator);
  return bits.view(at::kShort)
      .narrow(0, 0, values.numel())
      .view_as(values)
      .to(at::kFloat)
      .ge_(dropped - kLevels / 2)
      .mul_(kLevels / (kLevels - dropped));
}

SageLayer::SageLayer(const NeighbourMean& mean, int64_t inputs, int64_t outputs,
                     at::Generator& generator, at::Device device)
    : mean_(mean) {
  // On the CPU, so that the first weights are the same on any device.
  const auto draw = [&, bound = 1 / std::sqrt(inputs)](at::IntArrayRef shape) {
    return at::empty(shape).uniform_(-bound, bound, generator).to(device);
  };
  neighbour_weight_ = draw({outputs, inputs});
  bias_ = draw({outputs});
  own_weight_ = draw({outputs, inputs});
}

std::vector<Network::Variable> SageLayer::Variables(const std::string& name) const {
  return {{name + ".lin_l.weight", neighbour_weight_},
          {name + ".lin_l.bias", bias_},
          {name + ".lin_r.weight", own_weight_}};
}

void SageLayer::FixInputs(const at::Tensor& known) {
  fixed_ = true;
  averaged_ = mean_.Forward(known);
  // Only the own nodes' rows are needed again, and copying them frees the boundary's rows.
  const int64_t own = mean_.own_nodes();
  known_ = known.size(0) == own ? known : known.narrow(0, 0, own).clone();
}

at::Tensor SageLayer::Forward(const at::Tensor& known) {
  if (!fixed_) known_ = known;
  const at::Tensor own = known_.narrow(0, 0, mean_.own_nodes());
  if (ProjectsFirst()) {
    return mean_.Forward(known_.mm(neighbour_weight_.t())).add_(bias_).addmm_(own, own_weight_.t());
  }
  if (!fixed_) averaged_ = mean_.Forward(known_);
  return at::addmm(bias_, averaged_, neighbour_weight_.t()).addmm_(own, own_weight_.t());
}

at::Tensor SageLayer::Backward(const at::Tensor& gradient) {
  const at::Tensor known = fixed_ ? known_ : std::exchange(known_, {});
  const at::Tensor averaged = fixed_ ? averaged_ : std::exchange(averaged_, {});
  bias_.mutable_grad() = gradient.sum(0);
  own_weight_.mutable_grad() = gradient.t().mm(known.narrow(0, 0, mean_.own_nodes()));
  at::Tensor known_gradient;
  if (ProjectsFirst()) {
    const at::Tensor projected_gradient = mean_.Backward(gradient);
    neighbour_weight_.mutable_grad() = projected_gradient.t().mm(known);
    known_gradient = projected_gradient.mm(neighbour_weight_);
  } else {
    neighbour_weight_.mutable_grad() = gradient.t().mm(averaged);
    if (fixed_) return {};
    known_gradient = mean_.Backward(gradient.mm(neighbour_weight_));
  }
  known_gradient.narrow(0, 0, mean_.own_nodes()).addmm_(gradient, own_weight_);
  return known_gradient;
}

}  // namespace gradsync
