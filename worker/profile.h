#ifndef GRADSYNC_WORKER_PROFILE_H_
#define GRADSYNC_WORKER_PROFILE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gradsync/tensor.h"
#include "proto/job.pb.h"
#include "proto/profile.pb.h"

namespace gradsync {

inline constexpr int kProfileFormat = 1;

// The profiles that are part of the program.
std::vector<std::string_view> ShippedProfileNames();

// Reads and checks a profile's JSON. InvalidArgument names `origin` and the cause.
absl::StatusOr<v1::Profile> ParseProfile(std::string_view json, std::string_view origin);

// The job's profile, a shipped one or a file, stretched to the job's step time if it has one.
absl::StatusOr<v1::Profile> LoadProfile(const v1::Job& job);

// Forward, backward and update of every layer.
double ComputeSeconds(const v1::Profile& profile);

int64_t ParametersOf(const v1::Profile::Layer& layer);
int64_t ParametersOf(const v1::Profile& profile);

// The type of the gradient of a layer's tensor, in a profile that has been checked.
DataType GradientTypeOf(const v1::Profile& profile, const v1::Profile::Layer& layer, int tensor);

// The size of a layer's gradients, or of all, as they travel under `compression`.
int64_t GradientBytesOf(const v1::Profile& profile, const v1::Profile::Layer& layer,
                        Compression compression);
int64_t GradientBytesOf(const v1::Profile& profile, Compression compression);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_PROFILE_H_
