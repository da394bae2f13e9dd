#include "cluster/host_check.h"

#include <iostream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/clock.h"
#include "base/environment.h"
#include "base/interfaces.h"
#include "base/status_macros.h"
#include "base/version.h"
#include "cluster/cores.h"
#include "cluster/mpirun.h"
#include "cluster/process.h"
#include "cluster/programs.h"
#include "cluster/slurm.h"
#include "cluster/user_program.h"
#include "core/gpu/gpu.h"
#include "data/checksummed_file.h"
#include "data/workload_data.h"
#include "job/stored_job.h"
#include "runtime/argument.h"

namespace gradsync {
namespace {

// Marks the answer among whatever login scripts print.
constexpr std::string_view kMarker = "gradsync-facts:";
// Long enough to list a large image folder.
constexpr absl::Duration kTimeToAnswer = absl::Minutes(5);

absl::StatusOr<v1::HostFacts> FactsOfThisHost(const Job& job, bool runs_workers) {
  v1::HostFacts facts;
  facts.set_version(Version());
  facts.set_cores(UsableCoreCount());
  if (job.device != Device::kCpu) {
    const absl::StatusOr<int> gpus = CountGpus();
    facts.set_gpus(gpus.value_or(0));
    facts.set_why_no_gpu(gpus.status().message());
  }
  if (!job.communication.interface.empty())
    RETURN_IF_ERROR(FindInterface(job.communication.interface).status());
  for (const std::string& path : {ProgramPath(), TorchProgramPath()}) {
    if (path == TorchProgramPath() && !HasModels()) continue;
    const absl::StatusOr<std::string> checksum = ChecksumOfFile(path);
    if (!checksum.ok()) return absl::NotFoundError(absl::StrCat(path, " is missing"));
    facts.mutable_programs_digest()->append(*checksum);
  }
  if (runs_workers) {
    ASSIGN_OR_RETURN(*facts.mutable_data_fingerprint(), QuickFingerprintOf(job));
    RETURN_IF_ERROR(FindUserProgram(job).status());
  }
  // Whichever of srun and ssh started us has set its variable. The other's may be inherited.
  const bool by_srun = HostfileOf(job.placement) == kSlurmHostfile;
  const std::string connection =
      EnvironmentVariable(by_srun ? "SLURM_LAUNCH_NODE_IPADDR" : "SSH_CONNECTION");
  facts.set_launcher_address(connection.substr(0, connection.find(' ')));
  return facts;
}

absl::StatusOr<CapturedProcess> StartQuery(const HostAccess& via, const Host& host,
                                           const Job& job) {
  const std::string mpirun =
      FindMpirun().ok() ? FindMpirun()->installation.mpirun.string() : std::string(kNoMpirun);
  return CapturedProcess::Start(
      {.arguments = OnHost(via, host.name,
                           {ProgramPath(), "internal", "inspect", mpirun,
                            host.server ? "server" : "worker", EncodeAsArgument(ToProto(job))})});
}

absl::StatusOr<v1::HostFacts> ReadAnswer(CapturedProcess& query, absl::Time deadline) {
  const std::optional<ProcessExit> exit = query.ReadUntilExit(deadline);
  std::string& text = query.text;
  if (!exit) return absl::DeadlineExceededError("it did not answer in time");
  v1::HostFacts facts;
  if (const size_t marker = text.find(kMarker); exit->ok() && marker != std::string::npos) {
    const std::string_view rest = std::string_view(text).substr(marker + kMarker.size());
    if (DecodeArgument(rest.substr(0, rest.find_first_of("\r\n")), facts)) return facts;
  }
  absl::StripAsciiWhitespace(&text);
  if (exit->code == 127) absl::StrAppend(&text, " (every host needs gradsync at the same path)");
  return absl::UnavailableError(text.empty() ? absl::StrCat("the check ", exit->ToString()) : text);
}

absl::Status CheckSameFacts(const v1::HostFacts& theirs, const v1::HostFacts& ours, bool needs_data,
                            const Job& job) {
  if (theirs.version() != ours.version()) {
    return absl::FailedPreconditionError(
        absl::StrFormat("it has gradsync %s, but this is %s", theirs.version(), ours.version()));
  }
  if (theirs.programs_digest() != ours.programs_digest()) {
    return absl::FailedPreconditionError(
        absl::StrFormat("it has another build of gradsync: copy %s and %s there", ProgramPath(),
                        TorchProgramPath()));
  }
  if (needs_data && theirs.data_fingerprint() != ours.data_fingerprint()) {
    return absl::FailedPreconditionError(
        absl::StrCat("its ", InputOf(job.workload), " differs from this machine's"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status PrintHostFacts(const std::string& mpirun, std::string_view role,
                            std::string_view encoded_job) {
  ASSIGN_OR_RETURN(const Job job, DecodeJob(encoded_job));
  ASSIGN_OR_RETURN(v1::HostFacts facts, FactsOfThisHost(job, role != "server"));
  if (const auto found = FindMpirun({.chosen = mpirun}); found.ok()) facts.set_mpi(found->version);
  std::cout << kMarker << EncodeAsArgument(facts) << '\n';
  return absl::OkStatus();
}

absl::StatusOr<std::map<std::string, v1::HostFacts>> CheckHosts(const HostAccess& via,
                                                                const std::vector<Host>& hosts,
                                                                const Job& job) {
  const auto about = [&](const Host& host, const absl::Status& status) {
    const std::string which =
        via.kind == HostAccess::kSrun
            ? absl::StrCat("node ", host.name, " of the allocation")
            : absl::StrCat("host ", host.name, " of ", HostfileOf(job.placement));
    return InvalidArgument("cannot use ", which, ": ", status.message());
  };
  std::vector<std::pair<Host, CapturedProcess>> queries;
  for (const Host& host : hosts) {
    if (via.IsHere(host.name)) continue;
    absl::StatusOr<CapturedProcess> query = StartQuery(via, host, job);
    if (!query.ok()) return about(host, query.status());
    queries.emplace_back(host, *std::move(query));
  }
  std::map<std::string, v1::HostFacts> facts;
  if (queries.empty()) return facts;

  // A login node need not be on the job's network.
  Job here = job;
  here.communication.interface.clear();
  ASSIGN_OR_RETURN(const v1::HostFacts ours, FactsOfThisHost(here, /*runs_workers=*/true));
  const absl::Time deadline = Now() + kTimeToAnswer;
  for (auto& [host, query] : queries) {
    const absl::StatusOr<v1::HostFacts> theirs = ReadAnswer(query, deadline);
    const absl::Status status =
        theirs.ok() ? CheckSameFacts(*theirs, ours, !host.server, job) : theirs.status();
    if (!status.ok()) return about(host, status);
    facts[host.name] = *theirs;
  }
  return facts;
}

}  // namespace gradsync
