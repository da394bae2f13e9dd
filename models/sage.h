#ifndef GRADSYNC_MODELS_SAGE_H_
#define GRADSYNC_MODELS_SAGE_H_

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "models/network.h"
#include "worker/graph/graph.h"

namespace gradsync {

// GraphSAGE's arithmetic on one part of a graph. A tensor has a row for each own node, or where it
// is called known, for each own and boundary node. These calls may throw.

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

// What dropout multiplies `values` by. `share` is taken to the nearest 65,536th.
at::Tensor DropoutMask(const at::Tensor& values, double share, at::Generator& generator);

// lin_r(h) + lin_l(the mean of the neighbours' h), with the names of PyTorch Geometric's SAGEConv.
// Its backward pass is written out, since the boundary cuts it at every layer.
class SageLayer {
 public:
  // The weights start as torch.nn.Linear's do. `mean` must outlive the layer.
  SageLayer(const NeighbourMean& mean, int64_t inputs, int64_t outputs, at::Generator& generator,
            at::Device device);

  std::vector<Network::Variable> Variables(const std::string& name) const;

  // For the first layer, whose inputs never change: takes their mean now, once. Forward is then
  // given an undefined tensor, and Backward gives one.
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

  // From Forward to Backward.
  at::Tensor known_;
  at::Tensor averaged_;
};

}  // namespace gradsync

#endif  // GRADSYNC_MODELS_SAGE_H_
