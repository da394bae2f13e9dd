#include "cli/run_inputs.h"

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cluster/hostfile.h"
#include "cluster/partitioner.h"
#include "cluster/slurm.h"
#include "cluster/user_program.h"
#include "control/address.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"
#include "worker/checkpoint/checksummed_file.h"
#include "worker/data/dataset.h"
#include "worker/data/files.h"
#include "worker/graph/graph_cache.h"
#include "worker/profile.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;

// A larger file is data, which would take too long to read whole.
constexpr int64_t kMostChecksummedBytes = int64_t{256} << 20;

absl::StatusOr<std::string> FingerprintOfData(const v1::Job& job) {
  if (IsGraph(job))
    return FingerprintOfGraph(job, std::bind_front(PartitionInChild, /*speaks=*/true));
  ASSIGN_OR_RETURN(const auto dataset,
                   OpenDataset(job.data(), *FindModel(job.model()), job.seed()));
  return dataset->fingerprint();
}

// Returns the hosts as the lines of a hostfile.
absl::StatusOr<std::string> DescribeHosts(const v1::Job& job) {
  std::vector<Host> hosts;
  if (job.hostfile() == kSlurmHostfile) {
    ASSIGN_OR_RETURN(Allocation allocation, ReadAllocation());
    hosts = std::move(allocation.nodes);
    // Slurm may give a requeued job other nodes, so they count by their position.
    for (int i = 0; i < std::ssize(hosts); ++i) hosts[i].name = absl::StrCat("node", i);
  } else {
    ASSIGN_OR_RETURN(hosts, ReadHostfile(job.hostfile()));
  }
  std::string lines;
  for (const Host& host : hosts) {
    absl::StrAppend(&lines, host.name, " slots=", host.slots, host.server ? " role=server" : "",
                    host.rack.empty() ? "" : " rack=", host.rack, "\n");
  }
  return lines;
}

// Returns nothing unless `path` is a file that can be read.
std::optional<std::string> FingerprintOfFile(const fs::path& path) {
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return std::nullopt;
  const absl::StatusOr<FileEnds> ends = ReadFileEnds(path);
  if (!ends.ok()) return std::nullopt;
  if (ends->size_bytes > kMostChecksummedBytes)
    return ChecksumOfText(absl::StrCat(ends->size_bytes, ends->head, ends->tail));
  const absl::StatusOr<std::string> checksum = ChecksumOfFile(path);
  return checksum.ok() ? std::optional(*checksum) : std::nullopt;
}

void AddProgramFiles(const v1::Job& job, v1::Inputs& inputs) {
  const auto add = [&](const std::string& word, const fs::path& path) {
    if (const std::optional<std::string> fingerprint = FingerprintOfFile(path))
      (*inputs.mutable_program_files())[word] = *fingerprint;
  };
  add(job.command(0), FindUserProgram(job).value_or(""));
  for (int i = 1; i < job.command_size(); ++i) {
    const std::string& word = job.command(i);
    add(word, fs::path(job.directory()) / word);
    // A word such as --config=job.yaml names a file too.
    if (const size_t equals = word.find('='); equals != std::string::npos)
      add(word.substr(equals + 1), fs::path(job.directory()) / word.substr(equals + 1));
  }
}

}  // namespace

absl::StatusOr<v1::Inputs> InputsOf(const v1::Job& job) {
  v1::Inputs inputs;
  if (!job.data().empty() && job.data() != "synthetic") {
    ASSIGN_OR_RETURN(*inputs.mutable_data(), FingerprintOfData(job));
  }
  if (!job.profile().empty()) {
    v1::Job unstretched = job;
    unstretched.clear_step_time();
    ASSIGN_OR_RETURN(v1::Profile profile, LoadProfile(unstretched));
    profile.clear_note();
    inputs.set_profile(ChecksumOfText(profile.SerializeAsString()));
  }
  if (!job.hostfile().empty()) {
    ASSIGN_OR_RETURN(*inputs.mutable_hosts(), DescribeHosts(job));
  }
  if (RunsProgram(job)) AddProgramFiles(job, inputs);
  return inputs;
}

void ForgetProgramOutputs(const v1::Job& job, v1::Inputs& inputs) {
  if (!RunsProgram(job)) return;
  v1::Inputs now;
  AddProgramFiles(job, now);
  const v1::Inputs before = inputs;
  for (const auto& [word, fingerprint] : before.program_files()) {
    if ((*now.mutable_program_files())[word] != fingerprint)
      inputs.mutable_program_files()->erase(word);
  }
}

v1::Machine ThisMachine(const v1::Environment& environment) {
  v1::Machine machine;
  machine.set_cpu(environment.cpu());
  machine.set_cores(environment.cores());
  // Slurm may give a requeued job another node of the same kind.
  if (std::getenv("SLURM_JOB_ID") != nullptr) return machine;
  machine.set_host(HostName());
  machine.set_boot_id(MachineId());
  return machine;
}

}  // namespace gradsync
