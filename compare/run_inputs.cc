#include "compare/run_inputs.h"

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/address.h"
#include "base/status_macros.h"
#include "cluster/hostfile.h"
#include "cluster/partitioner.h"
#include "cluster/slurm.h"
#include "cluster/user_program.h"
#include "data/checksummed_file.h"
#include "data/files.h"
#include "data/workload_data.h"
#include "job/workload.h"

namespace gradsync {
namespace {

// A larger file is data, which would take too long to read whole.
constexpr int64_t kMostChecksummedBytes = int64_t{256} << 20;

// Returns the hosts as the lines of a hostfile.
absl::StatusOr<std::string> DescribeHosts(const std::string& hostfile) {
  std::vector<Host> hosts;
  if (hostfile == kSlurmHostfile) {
    ASSIGN_OR_RETURN(Allocation allocation, ReadAllocation());
    hosts = std::move(allocation.nodes);
    // Slurm may give a requeued job other nodes, so they count by their position.
    for (int i = 0; i < std::ssize(hosts); ++i) hosts[i].name = absl::StrCat("node", i);
  } else {
    ASSIGN_OR_RETURN(hosts, ReadHostfile(hostfile));
  }
  std::string lines;
  for (const Host& host : hosts) {
    absl::StrAppend(&lines, host.name, " slots=", host.slots, host.server ? " role=server" : "",
                    host.rack.empty() ? "" : " rack=", host.rack, "\n");
  }
  return lines;
}

// Returns nothing unless `path` is a file that can be read.
std::optional<std::string> FingerprintOfFile(const std::filesystem::path& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored))
    return std::nullopt;
  const absl::StatusOr<FileEnds> ends = ReadFileEnds(path);
  if (!ends.ok()) return std::nullopt;
  if (ends->size_bytes > kMostChecksummedBytes)
    return ChecksumOfText(absl::StrCat(ends->size_bytes, ends->head, ends->tail));
  const absl::StatusOr<std::string> checksum = ChecksumOfFile(path);
  return checksum.ok() ? std::optional(*checksum) : std::nullopt;
}

// Fingerprints the program's executable, and each of its arguments that names a file.
void AddProgramFiles(const UserProgram& program, const Job& job, v1::Inputs& inputs) {
  const auto add = [&](const std::string& argument, const std::filesystem::path& path) {
    if (const std::optional<std::string> fingerprint = FingerprintOfFile(path))
      (*inputs.mutable_program_files())[argument] = *fingerprint;
  };
  add(program.command[0], FindUserProgram(job).value_or(""));
  const std::filesystem::path directory = program.directory;
  for (const std::string& argument : std::span(program.command).subspan(1)) {
    add(argument, directory / argument);
    // An argument such as --config=job.yaml names a file too.
    if (const size_t equals = argument.find('='); equals != std::string::npos)
      add(argument.substr(equals + 1), directory / argument.substr(equals + 1));
  }
}

// The other workloads have no program.
void AddProgramFiles(const auto& /*workload*/, const Job& /*job*/, v1::Inputs& /*inputs*/) {}

void AddProgramFiles(const Job& job, v1::Inputs& inputs) {
  std::visit([&](const auto& workload) { AddProgramFiles(workload, job, inputs); }, job.workload);
}

}  // namespace

absl::StatusOr<v1::Inputs> InputsOf(const Job& job) {
  ASSIGN_OR_RETURN(v1::Inputs inputs,
                   InputsOfWorkload(job, std::bind_front(PartitionInChild, /*announces=*/true)));
  if (const std::string hostfile = HostfileOf(job.placement); !hostfile.empty()) {
    ASSIGN_OR_RETURN(*inputs.mutable_hosts(), DescribeHosts(hostfile));
  }
  AddProgramFiles(job, inputs);
  return inputs;
}

void ForgetProgramOutputs(const Job& job, v1::Inputs& inputs) {
  v1::Inputs now;
  AddProgramFiles(job, now);
  const v1::Inputs before = inputs;
  for (const auto& [argument, fingerprint] : before.program_files()) {
    if ((*now.mutable_program_files())[argument] != fingerprint)
      inputs.mutable_program_files()->erase(argument);
  }
}

v1::Machine ProcessorOf(const v1::Environment& environment) {
  v1::Machine machine;
  machine.set_cpu(environment.cpu());
  machine.set_cores(environment.cores());
  return machine;
}

v1::Machine IdentifyThisMachine(const v1::Environment& environment) {
  v1::Machine machine = ProcessorOf(environment);
  // Slurm may give a requeued job another node of the same kind.
  if (std::getenv("SLURM_JOB_ID") != nullptr) return machine;
  machine.set_host(HostName());
  machine.set_boot_id(MachineId());
  return machine;
}

}  // namespace gradsync
