#include "data/workload_data.h"

#include <memory>
#include <variant>

#include "absl/functional/overload.h"
#include "base/status_macros.h"
#include "data/checksummed_file.h"
#include "data/images/dataset.h"
#include "job/model_catalog.h"
#include "job/profile.h"

namespace gradsync {
namespace {

// Each kind of workload answers the same three questions. These are the answers if it has no data.
struct NoData {
  absl::StatusOr<int64_t> Count(const GraphCache::Filler&) const { return 0; }
  absl::Status AddInputs(const GraphCache::Filler&, v1::Inputs&) const { return absl::OkStatus(); }
  absl::StatusOr<std::string> QuickFingerprint() const { return ""; }
};

struct ImageData {
  absl::StatusOr<std::unique_ptr<Dataset>> Open() const {
    return OpenDataset(model.training.data, *FindModel(model.model), seed);
  }

  absl::StatusOr<int64_t> Count(const GraphCache::Filler&) const {
    ASSIGN_OR_RETURN(const auto dataset, Open());
    return dataset->size(Split::kTrain);
  }

  absl::Status AddInputs(const GraphCache::Filler&, v1::Inputs& inputs) const {
    if (model.training.data == kSyntheticData) return absl::OkStatus();
    ASSIGN_OR_RETURN(*inputs.mutable_data(), QuickFingerprint());
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> QuickFingerprint() const {
    ASSIGN_OR_RETURN(const auto dataset, Open());
    return dataset->fingerprint();
  }

  const ImageModel& model;
  uint64_t seed;
};

struct GraphData {
  absl::StatusOr<int64_t> Count(const GraphCache::Filler& fill) const {
    if (model.training.data == kSyntheticData) return model.nodes.value_or(0);
    ASSIGN_OR_RETURN(const v1::Partition whole, DescribeWholeGraph(model, seed, fill));
    return whole.nodes();
  }

  absl::Status AddInputs(const GraphCache::Filler& fill, v1::Inputs& inputs) const {
    ASSIGN_OR_RETURN(*inputs.mutable_data(), FingerprintOfGraph(model, seed, fill));
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> QuickFingerprint() const {
    ASSIGN_OR_RETURN(const GraphCache cache,
                     GraphCache::Open(PartitionRequestOf(model, seed, /*parts=*/1)));
    return cache.fingerprint();
  }

  const GraphModel& model;
  uint64_t seed;
};

struct ProfileData : NoData {
  // --step-time is compared as a setting, and a profile's note changes no figure.
  absl::Status AddInputs(const GraphCache::Filler&, v1::Inputs& inputs) const {
    ASSIGN_OR_RETURN(v1::Profile profile, LoadProfile(Replay{.profile = replay.profile}));
    profile.clear_note();
    inputs.set_profile(ChecksumOfText(profile.SerializeAsString()));
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> QuickFingerprint() const {
    ASSIGN_OR_RETURN(const v1::Profile profile, LoadProfile(replay));
    return ChecksumOfText(profile.SerializeAsString());
  }

  const Replay& replay;
};

template <typename Question>
auto AskDataOf(const Job& job, const Question& ask) {
  return std::visit(
      absl::Overload{[&](const ImageModel& model) { return ask(ImageData{model, job.seed}); },
                     [&](const GraphModel& model) { return ask(GraphData{model, job.seed}); },
                     [&](const Replay& replay) { return ask(ProfileData{{}, replay}); },
                     [&](const UserProgram&) { return ask(NoData{}); },
                     [&](const Bench&) { return ask(NoData{}); }},
      job.workload);
}

}  // namespace

absl::StatusOr<int64_t> CountTrainingSamples(const Job& job, const GraphCache::Filler& fill) {
  return AskDataOf(job, [&](const auto& data) { return data.Count(fill); });
}

absl::StatusOr<v1::Inputs> InputsOfWorkload(const Job& job, const GraphCache::Filler& fill) {
  v1::Inputs inputs;
  if (InputOf(job.workload).empty()) return inputs;
  RETURN_IF_ERROR(AskDataOf(job, [&](const auto& data) { return data.AddInputs(fill, inputs); }));
  return inputs;
}

absl::StatusOr<std::string> QuickFingerprintOf(const Job& job) {
  if (InputOf(job.workload).empty()) return "";
  return AskDataOf(job, [](const auto& data) { return data.QuickFingerprint(); });
}

}  // namespace gradsync
