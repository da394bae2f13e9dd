#ifndef GRADSYNC_WORKER_PROFILE_H_
#define GRADSYNC_WORKER_PROFILE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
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

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_PROFILE_H_
