// Checkpoints. The input's first byte chooses one of a checkpoint's files, and the rest is that
// file. The checksums are made to match it, so that it reaches its parser.

#include <array>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "data/safetensors.h"
#include "tests/fuzz/fuzz.h"
#include "worker/checkpoint/checkpoint_folder.h"

namespace gradsync::checkpoint_fuzz {
namespace {

constexpr int64_t kStep = 5;

struct Model {
  std::vector<NamedTensor> Tensors() {
    return {{{"w", {1, 2, 1, 2}}, ViewOf(weights), /*channels_last=*/true},
            {{"n", {}, DataType::kInt64}, ViewOf(count)}};
  }

  std::vector<float> weights = std::vector<float>(4);
  std::vector<int64_t> count = std::vector<int64_t>(1);
};

std::string FileOf(const std::vector<NamedTensor>& tensors) {
  std::string file;
  WriteSafetensors(tensors, [&](std::string_view bytes) { file += bytes; });
  return file;
}

// A header and the elements, with a zero byte between them. Mutation would seldom keep the
// header's length right, so this puts it in front.
void FuzzHeader(std::string_view text) {
  const uint64_t length = std::min(text.find('\0'), text.size());
  std::string file(reinterpret_cast<const char*>(&length), sizeof length);
  std::istringstream stream(file.append(text).erase(sizeof length + length, 1));
  Model read, again;
  const absl::Status status = ReadSafetensors(stream, read.Tensors());
  Require(status.ok() || absl::IsDataLoss(status) || absl::IsFailedPrecondition(status));
  if (!status.ok()) return;
  std::istringstream written(FileOf(read.Tensors()));
  Require(ReadSafetensors(written, again.Tensors()).ok());
  Require(FileOf(again.Tensors()) == written.str());
}

void FuzzFolder(std::string_view fuzzed_name, std::string_view fuzzed) {
  const Scratch out;
  const CheckpointFolder folder(
      {.workload = ImageModel{"mlp", {.data = "synthetic", .epochs = 1}, /*batch_size=*/4},
       .output = {.out = out.path()},
       .workers = 2,
       .steps = 10});

  const auto write = [&](std::string_view name, std::string_view intact) {
    const std::string_view bytes = name == fuzzed_name ? fuzzed : intact;
    out.Write(folder.PathOf(kStep) / name, bytes);
    return absl::StrCat(ChecksumOf([&](ByteSink sink) { sink(bytes); }), "  ", name, "\n");
  };
  static const std::string weights = FileOf(Model().Tensors()), nothing = FileOf({});
  const std::string checksums =
      write("checkpoint.json",
            R"({"format":1, "step":5, "job":{"model":"mlp", "data":"synthetic", )"
            R"("workers":1, "batch_size":8}})") +
      write("model.safetensors", weights) + write("training.safetensors", nothing);
  write("checksums.xxh128", checksums);

  Model model;
  const absl::StatusOr<v1::Checkpoint> described = folder.Describe(kStep);
  const absl::Status loaded = folder.Load(kStep, {.model = model.Tensors()});
  for (const absl::Status& status : {described.status(), loaded}) {
    if (!absl::IsDataLoss(status)) Accepted(status, folder.PathOf(kStep).string());
  }
  if (described.ok()) Require(described->step() == kStep && described->job().model() == "mlp");
  // Damage to one file is not blamed on another.
  if (fuzzed_name == "checkpoint.json") Require(loaded.ok());
  if (fuzzed_name == "model.safetensors") Require(described.ok());
}

}  // namespace

void Fuzz(Input input) {
  constexpr std::array kFiles = {"checkpoint.json", "model.safetensors", "checksums.xxh128"};
  const size_t choice = input.Choose(kFiles.size() + 1);
  if (choice == kFiles.size()) return FuzzHeader(input.Rest());
  FuzzFolder(kFiles[choice], input.Rest());
}

const FuzzTarget kTarget("checkpoint", Fuzz);

}  // namespace gradsync::checkpoint_fuzz
