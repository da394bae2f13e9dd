#include "cli/flags.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "compare/plan.h"
#include "control/access.h"
#include "control/interfaces.h"
#include "google/protobuf/text_format.h"
#include "runtime/job_options.h"
#include "runtime/option_names.h"
#include "worker/graph/graph.h"
#include "worker/model_catalog.h"
#include "worker/profile.h"

namespace gradsync {
namespace {

constexpr unsigned kTraining = kComparing | kTrain | kPredict;
constexpr unsigned kComputing = kTraining | kProfile;
constexpr unsigned kSweeping = kComparing | kBench | kPredict;
constexpr unsigned kLaunching = kCompare | kTrain | kBench;
constexpr unsigned kRunning = kLaunching | kSubmit;
constexpr unsigned kAnyJob = kRunning | kPredict;
constexpr unsigned kLearning = kComparing | kTrain;
constexpr unsigned kExporting = kCompare | kTrain | kServer;

constexpr unsigned kConnecting = kRunning | kServer | kServe | kJobs;

constexpr std::string_view kServiceAddress = "127.0.0.1:7420";

// Limits that only a slip of the finger reaches, and that keep products within their types.
constexpr uint64_t kMostProcesses = 4096;
constexpr uint64_t kMostSteps = 1'000'000'000;
constexpr uint64_t kMillion = 1'000'000;
constexpr double kUnbounded = std::numeric_limits<double>::infinity();

// Help leaves out a choice that the command refuses, with a reason, once it has read it.
ValueType Unlisted(std::string_view choice, ValueType type) {
  absl::StrReplaceAll({{absl::StrCat("|", choice), ""}}, &type.placeholder);
  return type;
}

ValueType ModelName() {
  std::vector<std::string_view> names(kModels.size());
  std::ranges::transform(kModels, names.begin(), &ModelInfo::name);
  names.push_back(kGraphModel);
  return OneOf(std::move(names));
}

ValueType InterfaceChoice() {
  return {"NAME|SUBNET",
          [](std::string_view text, const std::filesystem::path&) -> absl::StatusOr<std::string> {
            if (IsInterfaceChoice(text)) return std::string(text);
            return absl::InvalidArgumentError("is not like eth0 or 10.0.0.0/24");
          }};
}

// The loop has a key for each step's loss that may be pending.
ValueType Staleness() {
  return {
      "none|0|K|async",
      [](std::string_view text, const std::filesystem::path& base) -> absl::StatusOr<std::string> {
        for (const ValueType& type : {OneOf({"none", "async"}), Count(0, 1000)}) {
          if (auto value = type.parse(text, base); value.ok()) return value;
        }
        return absl::InvalidArgumentError("is not none, async, or a number of steps up to 1000");
      }};
}

ValueType StragglerChoice() {
  return {"RANK:FACTOR",
          [](std::string_view text, const std::filesystem::path&) -> absl::StatusOr<std::string> {
            const std::optional<Straggler> straggler = ParseStraggler(text);
            if (straggler) return absl::StrCat(straggler->rank, ":", straggler->factor);
            return absl::InvalidArgumentError(
                "is not a rank and a factor from 1 to 1000, such as 0:2.5");
          }};
}

// YAML's writers turn these two words into true and false.
ValueType OffOrOn() {
  return {"off|on", [](std::string_view text, const std::filesystem::path& base) {
            const absl::StatusOr<std::string> on = Switch().parse(text, base);
            return OneOf({"off", "on"}).parse(!on.ok() ? text : *on == "true" ? "on" : "off", base);
          }};
}

ValueType Smoothing() {
  constexpr std::string_view kOfPipeGcn = "0.95";
  return {"[X]",
          [=](std::string_view text, const std::filesystem::path& base) {
            const absl::StatusOr<std::string> on = Switch().parse(text, base);
            return Real(1).parse(!on.ok() || text == "1" ? text
                                 : *on == "true"         ? kOfPipeGcn
                                                         : "0",
                                 base);
          },
          kOfPipeGcn};
}

// `noun` comes with its article.
ValueType Share(std::string_view noun) {
  return {
      "X",
      [noun](std::string_view text, const std::filesystem::path&) -> absl::StatusOr<std::string> {
        const bool percent = absl::ConsumeSuffix(&text, "%");
        double share = 0;
        if (absl::SimpleAtod(text, &share) && share > 0 && share <= (percent ? 100 : 1)) {
          return absl::StrFormat("%.15g", percent ? share / 100 : share);
        }
        return absl::InvalidArgumentError(absl::StrCat("is not ", noun, " such as 0.85 or 85%"));
      }};
}

// These store what a ValueType has already checked.
template <auto kField>
void StoreText(const std::string& value, Request& request) {
  request.*kField = value;
}

template <auto kField>
void StoreSwitch(const std::string& value, Request& request) {
  request.*kField = value == "true";
}

template <auto kField>
void StoreCount(const std::string& value, Request& request) {
  request.*kField = std::stoll(value);
}

template <const char* kVariable>
void StoreVariable(const std::string& value, Request& request) {
  request.environment[kVariable] = value;
}

void StoreLinger(const std::string& value, Request& request) {
  google::protobuf::Duration linger;
  if (google::protobuf::TextFormat::ParseFromString(value.substr(1, value.size() - 2), &linger)) {
    request.metrics_linger = FromProto(linger);
  }
}

std::vector<Flag> MakeFlags() {
  const ValueType mode = OneOf({"ps", "allreduce"});
  const ValueType device = OneOf({"auto", "cpu", "cuda"});
  const ValueType precision = OneOf({"fp32", "tf32", "bf16", "fp16"});
  const ValueType processes = Count(1, kMostProcesses);
  const ValueType job_id = Count(1, uint64_t{1} << 53);
  return {
      {"mode", kTrain, mode, "allreduce", "How gradients are summed"},
      {"mode", kSweeping, mode, "ps,allreduce", "How gradients are summed"},
      {"workers", kTrain, processes, "",
       "Worker processes (default: as many as get cores of their own; in replay, 8)"},
      {"workers", kPredict, processes, "",
       "Workers (default: 8,64,256; with --shrink or --sizes, 8)"},
      {"workers", kSweeping & ~kPredict, processes, "",
       "Worker processes (default: 2, and the most that cores and memory allow; in replay, 8)"},
      {"threads", kComputing, processes, "1", "Compute threads in each worker"},
      {"servers", kAnyJob, CountOr("colocated", kMostProcesses), "colocated",
       "ps: dedicated shards, or one inside each worker"},
      {"algorithm", kAnyJob, OneOf({"auto", "ring", "multiring", "tree", "mpi", "nccl"}), "auto",
       "allreduce: auto is nccl on GPUs, and else goes by size and layout"},
      {"staleness", kLearning, Staleness(), "",
       "ps: update on the servers, with no worker more than this many steps ahead of the slowest "
       "(default: none; the workers update)"},
      {"compression", kAnyJob, OneOf({"none", "fp16", "bf16"}), "none",
       "Round gradients to 16 bits on the wire"},
      {"device", kPredict, device, "auto", "Where gradients lie; auto is where the profile's did"},
      {"device", (kComputing | kBench) & ~kPredict, device, "auto",
       "Where tensors live; auto is cuda if each worker gets a GPU, or a program's choice"},
      {.name = "precision",
       .commands = kPredict,
       .type = Unlisted("fp16", precision),
       .default_value = "fp32",
       .help = "What the model computes in while its profile is recorded",
       .is_single = true},
      {"precision", kLearning | kProfile, precision, "fp32",
       "What convolutions and linear layers compute in; weights stay fp32"},
      {"overlap", kTraining, OneOf({"none", "backward", "full"}), "full",
       "Send after backward, during it, or into the next forward too; a profile may have its own "
       "default"},
      {"transport", kRunning, OneOf({"auto", "tcp"}), "",
       "Each mode's fastest path within a host, or TCP for both (default: tcp for a compare on one "
       "machine's CPUs, else auto)"},
      {"timeout", kRunning | kServer, Duration(kShortestTimeout), "60s",
       "How long a peer may stay silent"},
      {"deterministic", kRunning, Switch(), "",
       "Add in a fixed order, so that a run repeats bit for bit"},
      {"hostfile", kLaunching, PathOr("FILE", {"slurm"}), "",
       "Hosts to run on (default: slurm inside an allocation, else this machine)"},
      {"hostfile", kServe, PathOr("FILE", {"slurm"}), "",
       "Hosts to run on (default: this machine)"},
      {"coordinator", kTrain | kBench | kServer, HostAndPort(1), "",
       "Where rank 0 listens, for processes started by hand"},
      {"interface", kLaunching | kServer | kServe, InterfaceChoice(), "",
       "The network that both modes use (default: the one that leads to the coordinator)"},
      {"token-file", kConnecting & ~kCompare, Path("FILE"), "",
       "The secret of the service, or of ranks started by hand (default: GRADSYNC_TOKEN; else a "
       "service on loopback makes one, which its user's clients find)",
       StoreVariable<kTokenFileVariable>},
      {"tls-cert", kConnecting, Path("FILE"), "", "Use TLS, with this certificate in PEM",
       StoreVariable<kCertificateVariable>},
      {"tls-key", kConnecting, Path("FILE"), "", "The key of --tls-cert",
       StoreVariable<kKeyVariable>},
      {"tls-ca", kConnecting, Path("FILE"), "",
       "Use TLS, and trust servers that this authority signed (default: the system's)",
       StoreVariable<kCaVariable>},
      {"tls-client-ca", kLaunching | kServer | kServe, Path("FILE"), "",
       "Admit only clients whose certificate this authority signed",
       StoreVariable<kClientCaVariable>},
      {"listen", kServer, HostAndPort(0), "",
       "Where workers reach this shard (default: a free port on the way to the coordinator)",
       StoreText<&Request::listen>},
      {"listen", kTracker, HostAndPort(0), "127.0.0.1:26543",
       "Where clients reach the tracker, which has no authentication", StoreText<&Request::listen>},
      {"timeout", kTracker, Duration(kShortestTimeout), "10m",
       "How long a job may wait for its last client"},
      {"listen", kServe, HostAndPort(0), kServiceAddress, "Where clients reach the service",
       StoreText<&Request::listen>},
      {"allow", kServe, Path("DIR"), "", "Folders under which clients may name data and profiles",
       [](const std::string& value, Request& request) { request.allowed_folders.push_back(value); },
       /*is_list=*/true},
      {"allow-commands", kServe, Switch(), "",
       "Let clients run any program as the worker, with all of this user's rights",
       StoreSwitch<&Request::allows_commands>},
      {"max-queued", kServe, Count(1, kMillion), "100", "Jobs that may wait; more are refused",
       StoreCount<&Request::most_queued>},
      {"service", kSubmit | kJobs, HostAndPort(1), kServiceAddress, "Where the service listens",
       StoreText<&Request::service>},
      {"detach", kSubmit, Switch(), "", "Print the job's id, and do not wait for it",
       StoreSwitch<&Request::detach>},
      {"show", kJobs, job_id, "", "Print this job's result so far",
       StoreCount<&Request::job_to_show>},
      {"watch", kJobs, job_id, "", "Follow this job to its end, and print its result",
       StoreCount<&Request::job_to_watch>},
      {"cancel", kJobs, job_id, "", "Stop this job; it keeps its finished runs",
       StoreCount<&Request::job_to_cancel>},

      {"link", kPredict, Rate(), "",
       "The rate of each host's link (default: the calibration's, else 10gbit,100gbit)"},
      {"link", kRunning, Rate(), "",
       "Run in the lab, on hosts whose links have this rate, such as 10gbit"},
      {"workers-per-host", kAnyJob, processes, "", "Workers that share a host's link (default: 1)"},
      {"hosts-per-rack", kAnyJob, processes, "",
       "Workers' hosts that share a rack's uplink (default: no racks)"},
      {"uplink", kAnyJob, Rate(), "", "The rate of a rack's uplink (default: that of --link)"},
      {"latency", kPredict, Duration(absl::ZeroDuration()), "",
       "One way, between two hosts (default: the calibration's, else 25us; with --shrink, 0s)"},
      {"host-link", kPredict, Rate(), "",
       "Each worker's rate within its host (default: 80gbit; between GPUs, 800gbit)"},
      {"pcie", kPredict, Rate(), "", "The rate between a GPU and its host (default: 200gbit)"},
      {"cores", kPredict, processes, "",
       "Each worker's, for --threads and for communication (default: the calibration's, else 7 "
       "more than compute takes)"},
      {"calibrate", kPredict, Path("FILE"), "",
       "Take latency, rate and CPU costs from this result of a bench between two hosts"},
      {"measured", kPredict, Path("FILE"), "",
       "Set the runs of this result of compare beside the predicted ones"},
      {"target-efficiency", kPredict, Share("an efficiency"), "",
       "Find the fewest servers, the slowest link and the most workers that reach this"},
      {"worker-price", kPredict, Positive(), "",
       "For an hour: gives the cost of a million samples, and the cheapest run"},
      {"server-price", kPredict, Real(1e12), "", "Likewise (default: that of a worker)"},
      {"shrink", kPredict, Count(1, 4096), "", "Predict a run in the lab with this --shrink"},
      {"shrink", kRunning, Count(1, 4096), "",
       "Lab: divide tensors, chunks and rates by this (default: in replay, what this machine "
       "needs; else 1)"},
      {"profile", kTraining, PathOr("FILE", ShippedProfileNames()), "",
       "Replay this timeline instead of computing"},
      {"step-time", kTraining, Duration(absl::Milliseconds(1)), "",
       "Stretch the profile so that a step computes for this long"},

      {"straggler", kTraining, StragglerChoice(), "",
       "Make one worker's compute this many times as slow"},
      {"jitter", kTraining, Real(100), "",
       "Delay each worker's every step at random, on average by this share of its compute"},

      {kCommandFlag, kComputing, Word(), "",
       "Run this as each worker, instead of a built-in model; it chooses the overlap and the "
       "compression unless they are given"},
      {"directory", kComputing, Path("DIR"), "", "Where that program runs (default: here)"},
      {"model", kLearning, ModelName(), "vgg16-cifar", "What to train"},
      {"model", kProfile | kPredict, Unlisted(kGraphModel, ModelName()), "vgg16-cifar",
       "What to record a profile of"},
      {"data", kLearning, PathOr("DIR", {"synthetic"}), "synthetic",
       "A folder of IDX files, CIFAR binaries, images in class subfolders, or a graph in OGB's raw "
       "layout"},
      {"data", kProfile | kPredict, PathOr("DIR", {"synthetic"}), "synthetic",
       "A folder of IDX files, CIFAR binaries, or images in class subfolders"},
      {"layers", kLearning, Count(1, 64), "2",
       "graphsage: its layers. With this model the other defaults are --optimizer adam "
       "--weight-decay 5e-4 --steps 200 --eval-every 1"},
      {"hidden", kLearning, Count(1, 65536), "16",
       "graphsage: a node's features between two layers"},
      {"dropout", kLearning, Real(1), "0.5", "graphsage: the share of those that a step drops"},
      {"nodes", kLearning, Count(2, kMostNodes), "20000", "graphsage: of the synthetic graph"},
      {"edges", kLearning, Count(0, kMostEdges), "",
       "graphsage: likewise (default: 10 for each node)"},
      {"partition", kLearning, OneOf({"metis", "random"}), "metis",
       "graphsage: how the nodes are shared out among the workers"},
      {"pipeline", kLearning, OffOrOn(), "off",
       "graphsage: use the boundary's values of the step before, and swap them behind compute"},
      {"smoothing", kLearning, Smoothing(), "",
       "graphsage: keep a moving average of those, in which the old have this weight; without a "
       "value, 0.95"},
      {"batch-size", kComputing, Count(1, kMillion), "32",
       "Samples per worker and step; a program has no default, and is only described by it"},
      {"global-batch-size", kLearning, Count(1, kMillion), "",
       "Samples per step in all, instead of --batch-size: strong scaling"},
      {"accumulate", kLearning, Count(1, 1024), "1",
       "Batches whose gradients a worker adds up for each step"},
      {"steps", kProfile, Count(1, 100), "7",
       "Steps in all, with the 2 or fewer that timing leaves out"},
      {"steps", kTrain, Count(1, kMostSteps), "100", "Steps in all"},
      // A step's communication shows in the time of the next.
      {"steps", kComparing, Count(2, kMostSteps), "8",
       "Steps of each launch, with the 2 or fewer that timing leaves out"},
      {"steps", kPredict, Count(2, 1000), "8", "Steps to simulate; only --jitter gains from more"},
      {"steps", kBench, Count(0, kMostSteps), "0", "Timed push-pulls per size; 0 chooses by size"},
      {"epochs", kLearning, Count(1, kMillion), "",
       "Passes over the training set, instead of --steps"},
      {"target-accuracy", kComparing, Share("an accuracy"), "",
       "Train until the test set has this, and rank by the time that it took; --steps is then the "
       "most, by default 1000"},
      {"eval-every", kLearning, Count(0, kMostSteps), "",
       "Steps between evaluations of a graph, with 0 for never (default: 1); or between looks at a "
       "comparison's --target-accuracy (default: a 50th of --steps)"},
      {"repeats", kComparing, Count(1, 1000), "",
       "Launches of each configuration (default: 4; in replay, 1)"},
      {"repeats", kBench, Count(1, 1000), "1", "Launches of each configuration"},
      {"seed", kTraining, Count(0, std::numeric_limits<uint64_t>::max()), "0",
       "Decides the first weights, the order of samples and the jitter"},
      {"sizes", kBench, TensorSize(), "4KiB,64KiB,1MiB,16MiB,256MiB",
       "Bytes of one float32 tensor"},
      {"sizes", kPredict, TensorSize(), "", "Predict a bench of these sizes, instead of training"},

      {"optimizer", kComputing, OneOf({"sgd", "adam"}), "sgd", "How weights are updated"},
      {"lr", kLearning, Real(kUnbounded), "0.01", "Learning rate, never scaled by workers"},
      {"momentum", kLearning, Real(1), "0.9", "SGD's momentum"},
      {"weight-decay", kLearning, Real(kUnbounded), "0", "L2 penalty"},
      {"clip-norm", kLearning, Positive(), "", "Scale the mean gradient down to this L2 norm"},
      {"lr-schedule", kLearning, OneOf({"constant", "step", "cosine"}), "constant",
       "How the learning rate falls"},
      {"warmup-steps", kLearning, Count(0, kMostSteps), "0",
       "Steps over which the learning rate rises"},

      {"baseline", kTrain, Positive(), "",
       "Samples/s of one worker alone, for the efficiency (default: with metrics, it is measured)"},
      {"metrics-listen", kExporting | kServe, HostAndPort(0), "",
       "Serve Prometheus's metrics here"},
      {"metrics-linger", kExporting, Duration(absl::ZeroDuration()), "1m",
       "At the end, wait at most this long for one more scrape", StoreLinger},
      {"out", (kAnyJob | kJobs) & ~kTrain, Path("DIR"), "",
       "Write result.json, result.csv and a comparison's report.html under this folder"},
      {"out", kTrain, Path("DIR"), "",
       "Write result.json, result.csv and checkpoints under this folder (default: with --data, a "
       "new one)"},
      {"out", kServe, Path("DIR"), "", "Keep jobs and results under this folder (required)"},
      {"out", kProfile, Path("DIR"), ".", "Write profile.json under this folder"},
      {"checkpoint-every", kTrain, CountOrDuration(kMostSteps), "",
       "Write a checkpoint under --out after this many steps, or this long (default: only at the "
       "end)"},
      {"resume", kCompare | kTrain, Switch(), "", "Go on from what --out holds, if anything"},
      {"max-restarts", kTrain, Count(0, kMillion), "0",
       "Times to go on from the last checkpoint after a failure"},
      {"trace", kCompare | kTrain, Path("FILE"), "",
       "Write a timeline of all ranks' layers, chunks and waits, for Perfetto"},
      {"json", kAnyJob | kProfile | kJobs, Switch(), "", "Print the document instead of a table",
       StoreSwitch<&Request::json>},
      {"dry-run", kLaunching | kPredict, Switch(), "", "Print the plan, and start nothing",
       StoreSwitch<&Request::dry_run>},
      // Whoever reads the file has used this one by the time that a request is made.
      {"config", ~0U, Path("FILE"), "",
       "Read flags from a YAML or JSON file; the command line overrides it",
       [](const std::string&, Request&) {}},
  };
}

}  // namespace

std::span<const Flag> Flags() {
  static const auto& flags = *new std::vector<Flag>(MakeFlags());
  return flags;
}

const Flag* FindFlag(std::string_view name, unsigned commands) {
  for (const Flag& flag : Flags()) {
    if (flag.name == name && (flag.commands & commands) != 0) return &flag;
  }
  return nullptr;
}

std::string ExplainUnknownFlag(std::string_view name, const CommandInfo& command,
                               std::string_view prefix) {
  std::vector<std::string_view> owners;
  for (const CommandInfo& other : kCommands) {
    if (FindFlag(name, other.command) != nullptr) owners.push_back(other.name);
  }
  if (!owners.empty()) return absl::StrCat("it belongs to ", absl::StrJoin(owners, ", "));
  std::vector<std::string_view> names;
  for (const Flag& flag : Flags()) {
    if ((flag.commands & command.command) != 0) names.push_back(flag.name);
  }
  if (Nearest(name, names).has_value()) return Suggest(name, names, prefix);
  return absl::StrCat("see gradsync ", command.name, " --help");
}

}  // namespace gradsync
