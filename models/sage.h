#ifndef GRADSYNC_MODELS_SAGE_H_
#define GRADSYNC_MODELS_SAGE_H_

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "data/graph/graph.h"
#include "models/network.h"

namespace gradsync {

// GraphSAGE's arithmetic on one part of a graph. A tensor has a row for each of the part's own
// nodes. One that is called `known` also has a row for each boundary node. These calls may throw.

// The mean over each own node's neighbours, which is 0 if it has none.
class NeighbourMean {
 public:
  NeighbourMean(Adjacency neighbours, int64_t known_nodes, at::Device device);

  at::Tensor Forward(const at::Tensor& known) const;

  // Gives the gradient of `known`.
  at::Tensor Backward(const at::Tensor& gradient) const;

  int64_t own_nodes() const { return weights_.size(0); }

 private:
  struct Rows {
    Rows() = default;
    Rows(Adjacency adjacency, at::Device device);

    at::Tensor Sum(const at::Tensor& values) const;

    at::Tensor offsets;
    at::Tensor columns;
  };

  Rows neighbours_;
  Rows transposed_;
  at::Tensor weights_;  // A column, of 1 over each degree.
};

// Returns the factors that dropout multiplies `values` by. The dropped `share` is rounded to a
// multiple of 1/65,536.
at::Tensor DropoutMask(const at::Tensor& values, double share, at::Generator& generator);

// Computes lin_r(h) + lin_l(the mean of the neighbours' h), named as in PyTorch Geometric's
// SAGEConv. The backward pass does not use autograd, since a boundary exchange interrupts it at
// every layer.
class SageLayer {
 public:
  // The weights start as torch.nn.Linear's do. `mean` must outlive the layer.
  SageLayer(const NeighbourMean& mean, int64_t inputs, int64_t outputs, at::Generator& generator,
            at::Device device);

  std::vector<Network::Variable> Variables(const std::string& name) const;

  // For the first layer, whose inputs never change: takes their neighbour mean once, now. Forward
  // then ignores its argument, and Backward returns an undefined tensor.
  void FixInputs(const at::Tensor& known);

  at::Tensor Forward(const at::Tensor& known);

  // After Forward: sets each parameter's grad(), and gives the gradient of `known`.
  at::Tensor Backward(const at::Tensor& gradient);

 private:
  // The mean and lin_l commute, so the mean is taken of whichever is narrower.
  bool ProjectsFirst() const { return !fixed_ && own_weight_.size(0) < own_weight_.size(1); }

  const NeighbourMean& mean_;
  at::Tensor neighbour_weight_;
  at::Tensor bias_;
  at::Tensor own_weight_;
  bool fixed_ = false;

  // Saved by Forward for Backward.
  at::Tensor known_;
  at::Tensor averaged_;
};

}  // namespace gradsync

#endif  // GRADSYNC_MODELS_SAGE_H_
