#include "cluster/slurm.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/clock.h"
#include "base/environment.h"
#include "base/status_macros.h"
#include "cluster/process.h"
#include "cluster/remote.h"
#include "runtime/rank_placement.h"

namespace gradsync {
namespace {

// srun reads these as options. They describe the user's tasks or the whole job, and would narrow
// our step to one task's share, ask one node for what all have together, contradict our options, or
// divert the output.
constexpr std::array kInheritedOptions = {
    // Tasks and CPUs.
    "SRUN_CPUS_PER_TASK", "SLURM_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_NTASKS_PER_NODE",
    "SLURM_NTASKS_PER_CORE", "SLURM_NTASKS_PER_SOCKET", "SLURM_DISTRIBUTION", "SLURM_EXACT",
    "SLURM_EXCLUSIVE", "SLURM_MEM_BIND",
    // GPUs.
    "SLURM_GPUS", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_SOCKET", "SLURM_GPUS_PER_TASK",
    "SLURM_GRES", "SLURM_GRES_FLAGS", "SLURM_GPU_BIND", "SLURM_TRES_BIND", "SLURM_CPUS_PER_GPU",
    "SLURM_MEM_PER_GPU", "SLURM_NTASKS_PER_GPU", "SLURM_NTASKS_PER_TRES",
    // Output.
    "SLURM_LABELIO", "SLURM_STDOUTMODE", "SLURM_STDERRMODE"};

absl::StatusOr<std::string> Scontrol(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "scontrol");
  ASSIGN_OR_RETURN(CapturedProcess scontrol, CapturedProcess::Start({.arguments = arguments}));
  const auto exit = scontrol.ReadUntilExit(Now() + absl::Minutes(2));
  if (exit && exit->ok()) return scontrol.text;
  return absl::UnavailableError(absl::StrCat("scontrol ",
                                             exit ? exit->ToString() : "did not answer", ": ",
                                             absl::StripAsciiWhitespace(scontrol.text)));
}

// Returns a line for each node of a list such as "rack[1-2]-n[01-04,7]".
absl::StatusOr<std::string> ExpandNodeList(const std::string& list) {
  return Scontrol({"show", "hostnames", list});
}

// A step that names no GPUs gets the job's request from Slurm's controller. Only a request by node
// suits our steps; after any other, each step must ask for what the job has on its node. Empty if
// there is no need, or if Slurm does not say, in which case srun reports the error.
std::map<std::string, int> GpusToAskFor() {
  const std::string id = EnvironmentVariable("SLURM_JOB_ID");
  const std::array requests = {"SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_GPUS_PER_SOCKET"};
  const auto is_set = [](const char* name) { return !EnvironmentVariable(name).empty(); };
  if (id.empty() || std::ranges::none_of(requests, is_set)) return {};
  std::map<std::string, int> gpus_by_node;
  const std::string details = Scontrol({"--details", "show", "job", id}).value_or("");
  for (const auto& [list, gpus] : ParseGpusByNodeList(details, id)) {
    const std::string nodes = ExpandNodeList(list).value_or("");
    for (const std::string_view node : absl::StrSplit(nodes, '\n', absl::SkipEmpty()))
      gpus_by_node.emplace(node, gpus);
  }
  return gpus_by_node;
}

}  // namespace

bool WantsSlurmHosts() {
  // A step has been given its own part of the allocation.
  if (IsSrunStep(EnvironmentVariable("SLURM_STEP_ID"))) return false;
  // A list of one node is that node's name.
  const std::string nodes = EnvironmentVariable("SLURM_JOB_NODELIST");
  return !EnvironmentVariable("SLURM_JOB_ID").empty() && !nodes.empty() && !IsThisNode(nodes);
}

bool IsThisNode(std::string_view node) {
  const std::string own_name = EnvironmentVariable("SLURMD_NODENAME");
  // Slurm does not set it for a shell that salloc starts in place.
  return own_name.empty() ? IsThisHost(node) : node == own_name;
}

absl::StatusOr<Allocation> ReadAllocation() {
  const std::string id = EnvironmentVariable("SLURM_JOB_ID");
  const std::string list = EnvironmentVariable("SLURM_JOB_NODELIST");
  if (id.empty() || list.empty()) {
    return InvalidArgument(
        "--hostfile slurm works only inside an allocation: run it under sbatch or salloc, or write "
        "./slurm for a file of that name");
  }
  const auto nodes = [&]() -> absl::StatusOr<std::vector<Host>> {
    ASSIGN_OR_RETURN(const std::string names, ExpandNodeList(list));
    return ParseNodes(names, EnvironmentVariable("SLURM_TASKS_PER_NODE"));
  }();
  if (!nodes.ok()) {
    return InvalidArgument("cannot list the nodes of Slurm job ", id, ": ",
                           nodes.status().message());
  }
  return Allocation{*nodes, !EnvironmentVariable("SLURM_NTASKS").empty() ||
                                !EnvironmentVariable("SLURM_NTASKS_PER_NODE").empty()};
}

absl::StatusOr<std::vector<Host>> ParseNodes(std::string_view names,
                                             std::string_view tasks_per_node) {
  std::vector<Host> nodes;
  for (const std::string_view name : absl::StrSplit(names, '\n', absl::SkipEmpty())) {
    if (!IsSafeHostName(name)) {
      return InvalidArgument("\"", name, "\" is not a node's name");
    }
    nodes.push_back({std::string(name)});
  }
  absl::Status mismatch = InvalidArgument(
      absl::StrFormat("SLURM_TASKS_PER_NODE is \"%s\", which does not describe %d nodes",
                      tasks_per_node, nodes.size()));
  auto node = nodes.begin();
  for (const std::string_view run : absl::StrSplit(tasks_per_node, ',')) {
    auto [count, times] = std::pair<std::string_view, std::string_view>(absl::StrSplit(run, "(x"));
    int tasks = 0;
    int repeats = 1;
    const bool readable =
        absl::SimpleAtoi(count, &tasks) &&
        (count == run || (absl::ConsumeSuffix(&times, ")") && absl::SimpleAtoi(times, &repeats)));
    if (!readable || tasks < 1 || repeats < 1 || repeats > nodes.end() - node) return mismatch;
    while (repeats-- > 0) (node++)->slots = tasks;
  }
  if (node != nodes.end()) return mismatch;
  return nodes;
}

std::map<std::string, int> ParseGpusByNodeList(std::string_view details, std::string_view job_id) {
  std::map<std::string, int> gpus_by_list;
  bool is_ours = false;  // The other jobs of an array may be listed too.
  for (std::string_view line : absl::StrSplit(details, '\n')) {
    if (line.starts_with("JobId=")) is_ours = line.starts_with(absl::StrCat("JobId=", job_id, " "));
    line = absl::StripAsciiWhitespace(line);
    if (!is_ours || !absl::ConsumePrefix(&line, "Nodes=")) continue;
    // As in "n[1-2] CPU_IDs=0-7 Mem=0 GRES=gpu:a100:2(IDX:0,2),nic:1(IDX:0)".
    const std::pair<std::string_view, std::string_view> halves = absl::StrSplit(line, " GRES=");
    for (std::string_view resource : absl::StrSplit(halves.second, ',')) {
      resource = resource.substr(0, resource.find('('));
      int count = 0;
      if (resource.starts_with("gpu:") &&
          absl::SimpleAtoi(resource.substr(resource.rfind(':') + 1), &count) && count > 0) {
        gpus_by_list[std::string(line.substr(0, line.find(' ')))] += count;
      }
    }
  }
  return gpus_by_list;
}

std::vector<std::string> SrunPrefix(std::string_view node) {
  std::vector<std::string> words = {"env"};
  for (const char* name : kInheritedOptions) {
    if (std::getenv(name) != nullptr) words.insert(words.end(), {"-u", name});
  }
  words.insert(words.end(), {"srun", absl::StrCat("--nodelist=", node), "--nodes=1", "--ntasks=1",
                             "--job-name=gradsync", "--quiet", "--input=none", "--export=ALL",
                             // Slurm may not have noticed yet that the last launch's step is over.
                             "--overlap",
                             // The supervisors pin, and mpirun connects the ranks.
                             "--cpu-bind=none", "--mpi=none"});
  static const absl::NoDestructor<std::map<std::string, int>> kGpusByNode(GpusToAskFor());
  if (const auto gpus = kGpusByNode->find(std::string(node)); gpus != kGpusByNode->end())
    words.push_back(absl::StrCat("--gpus=", gpus->second));
  // The command must not take itself for a rank that srun started.
  const std::string script =
      absl::StrCat(kIgnoreStopSignals, "unset SLURM_STEP_ID SLURM_LOCALID; exec \"$@\"");
  words.insert(words.end(), {"sh", "-c", script, "sh"});
  return words;
}

}  // namespace gradsync
