#ifndef GRADSYNC_MODELS_TORCH_SUPPORT_H_
#define GRADSYNC_MODELS_TORCH_SUPPORT_H_

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/Exception.h>

#include <exception>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "job/job.h"
#include "models/network.h"
#include "worker/trainer.h"

namespace gradsync {

// Helpers that connect the LibTorch trainers to the rest of gradsync.

// Calls `body`, which returns a Status or a StatusOr, and turns what it throws into an error.
template <typename Body>
auto CatchErrors(std::string_view action, const Body& body) -> decltype(body()) {
  try {
    return body();
  } catch (const c10::Error& error) {
    return absl::InternalError(absl::StrCat(action, " failed: ", error.what_without_backtrace()));
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat(action, " failed: ", error.what()));
  }
}

// These share the memory of dense float32 tensors, and keep it alive.
TensorView ViewOfTorch(const at::Tensor& dense);
std::vector<NamedTensor> ViewOfTorch(const std::vector<Network::Variable>& variables);

// Makes a tensor that owns `values`, without copying them.
template <typename T>
at::Tensor TensorOf(std::vector<T> values, at::IntArrayRef shape) {
  auto owner = std::make_shared<std::vector<T>>(std::move(values));
  return at::from_blob(owner->data(), shape, [owner](void*) {}, at::dtype<T>());
}

// The GPU that a rank of this resolved job computes on. Null if it uses the CPU.
absl::StatusOr<std::shared_ptr<const Gpu>> OpenGpuOf(const Job& job, int rank);

}  // namespace gradsync

#endif  // GRADSYNC_MODELS_TORCH_SUPPORT_H_
