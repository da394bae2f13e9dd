#include "cluster/host_check.h"

#include <xxhash.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <memory>
#include <sstream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cluster/cores.h"
#include "cluster/mpirun.h"
#include "cluster/process.h"
#include "cluster/programs.h"
#include "cluster/slurm.h"
#include "cluster/user_program.h"
#include "control/interfaces.h"
#include "core/clock.h"
#include "core/gpu/gpu.h"
#include "core/status_macros.h"
#include "core/version.h"
#include "runtime/job_options.h"
#include "runtime/word.h"
#include "worker/data/dataset.h"
#include "worker/graph/graph_cache.h"
#include "worker/profile.h"

namespace gradsync {
namespace {

// Login scripts may print too.
constexpr std::string_view kMarker = "gradsync-facts:";
// Long enough to list a large image folder.
constexpr absl::Duration kTimeToAnswer = absl::Minutes(5);

absl::StatusOr<v1::HostFacts> FactsOfThisHost(const v1::Job& job) {
  v1::HostFacts facts;
  facts.set_version(Version());
  facts.set_cores(UsableCoreCount());
  if (job.device() != "cpu") {
    const absl::StatusOr<int> gpus = CountGpus();
    facts.set_gpus(gpus.value_or(0));
    facts.set_why_no_gpu(gpus.status().message());
  }
  if (!job.interface().empty()) RETURN_IF_ERROR(FindInterface(job.interface()).status());
  std::ostringstream programs;
  for (const std::string& path : {ProgramPath(), TorchProgramPath()}) {
    if (path == TorchProgramPath() && !HasModels()) continue;
    const std::ifstream file(path, std::ios::binary);
    if (!file) return absl::NotFoundError(absl::StrCat(path, " is missing"));
    programs << file.rdbuf();
  }
  facts.set_programs_digest(
      absl::StrCat(XXH3_64bits(programs.view().data(), programs.view().size())));
  if (const ModelInfo* model = FindModel(job.model()); model != nullptr && !job.data().empty()) {
    ASSIGN_OR_RETURN(const auto dataset, OpenDataset(job.data(), *model, job.seed()));
    facts.set_data_fingerprint(dataset->fingerprint());
  }
  if (IsGraph(job) && !job.data().empty()) {
    ASSIGN_OR_RETURN(const GraphCache cache, GraphCache::Open(job));
    facts.set_data_fingerprint(cache.fingerprint());
  }
  if (RunsProgram(job)) RETURN_IF_ERROR(FindUserProgram(job).status());
  if (!job.profile().empty()) {
    ASSIGN_OR_RETURN(const v1::Profile profile, LoadProfile(job));
    const std::string bytes = profile.SerializeAsString();
    facts.set_data_fingerprint(absl::StrCat(XXH3_64bits(bytes.data(), bytes.size())));
  }
  // Only the route that we came by sets its variable afresh. The other may be inherited.
  const bool by_srun = job.hostfile() == kSlurmHostfile;
  if (const char* connection =
          std::getenv(by_srun ? "SLURM_LAUNCH_NODE_IPADDR" : "SSH_CONNECTION")) {
    const std::string_view words = connection;
    facts.set_launcher_address(words.substr(0, words.find(' ')));
  }
  return facts;
}

struct Inquiry {
  const Host* host;
  std::unique_ptr<OutputPipe> output;
  std::unique_ptr<Process> process;
};

absl::StatusOr<Inquiry> Ask(const Route& route, const Host& host, v1::Job job) {
  if (host.server) {
    job.clear_command();
    job.clear_data();
    job.clear_profile();
  }
  const std::string mpirun =
      FindMpirun().ok() ? FindMpirun()->installation.mpirun.string() : std::string(kNoMpirun);
  ASSIGN_OR_RETURN(auto output, OutputPipe::Open());
  ASSIGN_OR_RETURN(auto process,
                   Process::Start({.arguments = OnHost(
                                       route, host.name,
                                       {ProgramPath(), "internal", "inspect", mpirun, ToWord(job)}),
                                   .output_fd = output->write_fd()}));
  return Inquiry{&host, std::move(output), std::move(process)};
}

absl::StatusOr<v1::HostFacts> AnswerTo(const Inquiry& inquiry, absl::Time deadline) {
  std::string text;
  const std::optional<ProcessExit> exit =
      inquiry.output->ReadUntilExit(*inquiry.process, deadline, text);
  if (!exit) return absl::DeadlineExceededError("it did not answer in time");
  v1::HostFacts facts;
  if (const size_t marker = text.find(kMarker); exit->ok() && marker != std::string::npos) {
    const std::string_view rest = std::string_view(text).substr(marker + kMarker.size());
    if (FromWord(rest.substr(0, rest.find_first_of("\r\n")), facts)) return facts;
  }
  absl::StripAsciiWhitespace(&text);
  if (exit->code == 127) absl::StrAppend(&text, " (every host needs gradsync at the same path)");
  return absl::UnavailableError(text.empty() ? absl::StrCat("the check ", exit->ToString()) : text);
}

absl::Status Compare(const v1::HostFacts& theirs, const v1::HostFacts& ours, bool needs_data,
                     const v1::Job& job) {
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
        absl::StrCat("its ", job.data(), job.profile(), " differs from this machine's"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status PrintHostFacts(const v1::Job& job, const std::string& mpirun) {
  ASSIGN_OR_RETURN(v1::HostFacts facts, FactsOfThisHost(job));
  if (const auto found = FindMpirun({.chosen = mpirun}); found.ok()) facts.set_mpi(found->version);
  std::cout << kMarker << ToWord(facts) << '\n';
  return absl::OkStatus();
}

absl::StatusOr<std::map<std::string, v1::HostFacts>> CheckHosts(const Route& route,
                                                                const std::vector<Host>& hosts,
                                                                const v1::Job& job) {
  const auto about = [&](const Host& host, const absl::Status& status) {
    const std::string which = route.kind == Route::kSrun
                                  ? absl::StrCat("node ", host.name, " of the allocation")
                                  : absl::StrCat("host ", host.name, " of ", job.hostfile());
    return absl::InvalidArgumentError(absl::StrCat("cannot use ", which, ": ", status.message()));
  };
  std::vector<Inquiry> inquiries;
  for (const Host& host : hosts) {
    if (route.IsHere(host.name)) continue;
    absl::StatusOr<Inquiry> inquiry = Ask(route, host, job);
    if (!inquiry.ok()) return about(host, inquiry.status());
    inquiries.push_back(*std::move(inquiry));
  }
  std::map<std::string, v1::HostFacts> facts;
  if (inquiries.empty()) return facts;

  // A login node need not be on the job's network.
  v1::Job here = job;
  here.clear_interface();
  ASSIGN_OR_RETURN(const v1::HostFacts ours, FactsOfThisHost(here));
  const absl::Time deadline = Now() + kTimeToAnswer;
  for (const Inquiry& inquiry : inquiries) {
    const Host& host = *inquiry.host;
    const absl::StatusOr<v1::HostFacts> theirs = AnswerTo(inquiry, deadline);
    const absl::Status status =
        theirs.ok() ? Compare(*theirs, ours, !host.server, job) : theirs.status();
    if (!status.ok()) return about(host, status);
    facts[host.name] = *theirs;
  }
  return facts;
}

}  // namespace gradsync
