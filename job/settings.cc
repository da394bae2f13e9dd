// The table of settings. To add a flag, add a member to a struct of job.h or workload.h, a field of
// the same name to proto/job.proto, and a row here. Unless its row says otherwise, a setting is a
// hyperparameter, and a value other than its default shows in the `setup` label of metrics.

#include "job/settings.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "control/access.h"
#include "job/model_catalog.h"
#include "job/plan.h"
#include "job/profile.h"
#include "job/settings_builder.h"
#include "job/workload.h"
#include "job/workloads/graph_model.h"
#include "runtime/option_names.h"

namespace gradsync {
namespace {

constexpr unsigned kLearning = kComparing | kTrain;
constexpr unsigned kTraining = kLearning | kPredict;
constexpr unsigned kComputing = kTraining | kProfile;
constexpr unsigned kSweeping = kComparing | kBench | kPredict;
constexpr unsigned kLaunching = kCompare | kTrain | kBench;
constexpr unsigned kRunning = kLaunching | kSubmit;
constexpr unsigned kAnyJob = kRunning | kPredict;
constexpr unsigned kExporting = kCompare | kTrain | kServer;
constexpr unsigned kConnecting = kRunning | kServer | kServe | kJobs;

constexpr std::string_view kServiceAddress = "127.0.0.1:7420";

// Only a typing mistake reaches these limits, which keep products within their types.
constexpr uint64_t kMostSteps = 1'000'000'000;
constexpr uint64_t kMillion = 1'000'000;
constexpr double kUnbounded = std::numeric_limits<double>::infinity();

// Leaves a choice out of the help. The command still reads it, to refuse it with a reason.
ValueType Unlisted(std::string_view choice, ValueType type) {
  absl::StrReplaceAll({{absl::StrCat("|", choice), ""}}, &type.placeholder);
  return type;
}

ValueType ModelName() {
  std::vector<std::string_view> names(kModels.size());
  std::ranges::transform(kModels, names.begin(), &ModelInfo::name);
  names.push_back(GraphModel::kName);
  return OneOf(names);
}

SettingsTable MakeSettingsTable() {
  using enum Identity;
  const ValueType processes = Count(1, kMostWorkers);
  const ValueType job_id = Count(1, uint64_t{1} << 53);
  SettingsBuilder t;

  // clang-format off
  // Communication.
  t.Add<&Communication::mode>("mode", OneOf<Mode>())
      .Sweeps<&Sweep::mode>("").Is(kTiming).NoLabel()
      .For(kTrain, "allreduce", "How gradients are summed")
      .For(kSweeping, "ps,allreduce", "How gradients are summed");
  t.Add<&Job::workers>("workers", processes).Sweeps<&Sweep::workers>("-$0w").Is(kTiming).NoLabel()
      .For(kTrain, "",
           "Worker processes (default: as many as get cores of their own; in replay, 8)")
      .For(kPredict, "", "Workers (default: 8,64,256; with --shrink or --sizes, 8)")
      .For(kSweeping & ~kPredict, "",
           "Worker processes (default: 2, and the most that cores and memory allow; in replay, 8)");
  t.Add<&Job::threads>("threads", processes).Is(kTiming)
      .For(kComputing, "1", "Compute threads in each worker");
  t.Add<&Ps::servers>("servers", CountOr("colocated", kMostWorkers))
      .Sweeps<&Sweep::servers>("-$0s").Is(kTiming).NoLabel()
      .For(kAnyJob, "colocated", "ps: dedicated shards, or one inside each worker");
  t.Add<&Allreduce::algorithm>("algorithm", OneOf<Algorithm>())
      .Sweeps<&Sweep::algorithm>("-$0").Is(kTiming).NoLabel()
      .For(kAnyJob, "auto", "allreduce: auto is nccl on GPUs, and else goes by size and layout");
  t.Add<&Ps::staleness>("staleness", StalenessBound())
      .Sweeps<&Sweep::staleness>("-stale-$0").Label({"stale-$0", "none"})
      .For(kLearning, "", "ps: update on the servers, with no worker more than this many steps "
                          "ahead of the slowest (default: none; the workers update)");
  t.Add<&Communication::compression>("compression", OneOf<Compression>())
      .Sweeps<&Sweep::compression>("-wire-$0").Label({"wire-$0"})
      .For(kAnyJob, "none", "Round gradients to 16 bits on the wire");
  t.Add<&Job::device>("device", OneOf<Device>()).Is(kTiming).Label({"$0", "cpu"})
      .For(kPredict, "auto", "Where gradients lie; auto is where the profile's did")
      .For(kLearning | kProfile | kBench, "auto",
           "Where tensors live; auto is cuda if each worker gets a GPU, or a program's choice");
  t.Add<&Training::precision>("precision", OneOf<Precision>())
      .Sweeps<&Sweep::precision>("-$0").Label({"$0"})
      .For(kPredict, "fp32", "What the model computes in while its profile is recorded",
           Unlisted("fp16", OneOf<Precision>())).OneValue()
      .For(kLearning | kProfile, "fp32",
           "What convolutions and linear layers compute in; weights stay fp32");
  t.Add<&Communication::overlap>("overlap", OneOf<Overlap>())
      .Sweeps<&Sweep::overlap>("-ov-$0").Is(kTiming).NoLabel()
      .For(kTraining, "full", "Send after backward, during it, or into the next forward too; a "
                              "profile may have its own default");
  t.Add<&Communication::transport>("transport", OneOf<Transport>())
      .Is(kTiming).Label({"$0", "auto"})
      .For(kRunning, "", "Each mode's fastest path within a host, or TCP for both (default: tcp "
                         "for a compare on one machine's CPUs, else auto)");
  SettingRow timeout = t.Add<&Communication::timeout>("timeout", Duration(kShortestTimeout))
      .Is(kIgnored).NoLabel()
      .For(kRunning | kServer, "60s", "How long a peer may stay silent");
  t.Add<&Communication::deterministic>("deterministic", Switch())
      .Is(kTiming).Label({"deterministic"})
      .For(kRunning, "", "Add in a fixed order, so that a run repeats bit for bit");

  // Hosts and access.
  t.Add<&RealHosts::hostfile>("hostfile", PathOr("FILE", {"slurm"})).Is(kIgnored).Label({"hosts"})
      .For(kLaunching, "",
           "Hosts to run on (default: slurm inside an allocation, else this machine)")
      .For(kServe, "", "Hosts to run on (default: this machine)");
  t.Add<&Communication::coordinator>("coordinator", HostAndPort(1)).Is(kTiming).NoLabel()
      .For(kTrain | kBench | kServer, "", "Where rank 0 listens, for processes started by hand");
  t.Add<&Communication::interface>("interface", InterfaceOrSubnet()).Is(kTiming)
      .For(kLaunching | kServer | kServe, "",
           "The network that both modes use (default: the one that leads to the coordinator)");
  t.Add("token-file", Path("FILE")).StandsFor(kTokenFileVariable)
      .For(kConnecting & ~kCompare, "",
           "The secret of the service, or of ranks started by hand (default: GRADSYNC_TOKEN; else "
           "a service on loopback makes one, which its user's clients find)");
  t.Add("tls-cert", Path("FILE")).StandsFor(kCertificateVariable)
      .For(kConnecting, "", "Use TLS, with this certificate in PEM");
  t.Add("tls-key", Path("FILE")).StandsFor(kKeyVariable)
      .For(kConnecting, "", "The key of --tls-cert");
  t.Add("tls-ca", Path("FILE")).StandsFor(kCaVariable)
      .For(kConnecting, "",
           "Use TLS, and trust servers that this authority signed (default: the system's)");
  t.Add("tls-client-ca", Path("FILE")).StandsFor(kClientCaVariable)
      .For(kLaunching | kServer | kServe, "",
           "Admit only clients whose certificate this authority signed");

  // The servers, the tracker, the service and its clients.
  t.Add<&Request::listen>("listen", HostAndPort(0))
      .For(kServer, "",
           "Where workers reach this shard (default: a free port on the way to the coordinator)")
      .For(kTracker, "127.0.0.1:26543",
           "Where clients reach the tracker, which has no authentication")
      .For(kServe, kServiceAddress, "Where clients reach the service");
  timeout.For(kTracker, "10m", "How long a job may wait for its last client");
  t.Add<&Request::allowed_folders>("allow", Path("DIR"))
      .For(kServe, "", "Folders under which clients may name data and profiles");
  t.Add<&Request::allows_commands>("allow-commands", Switch())
      .For(kServe, "", "Let clients run any program as the worker, with all of this user's rights");
  t.Add<&Request::most_queued>("max-queued", Count(1, kMillion))
      .For(kServe, "100", "Jobs that may wait; more are refused");
  t.Add<&Request::service>("service", HostAndPort(1))
      .For(kSubmit | kJobs, kServiceAddress, "Where the service listens");
  t.Add<&Request::detach>("detach", Switch())
      .For(kSubmit, "", "Print the job's id, and do not wait for it");
  t.Add<&Request::job_to_show>("show", job_id).For(kJobs, "", "Print this job's result so far");
  t.Add<&Request::job_to_watch>("watch", job_id)
      .For(kJobs, "", "Follow this job to its end, and print its result");
  t.Add<&Request::job_to_cancel>("cancel", job_id)
      .For(kJobs, "", "Stop this job; it keeps its finished runs");

  // The lab and predictions.
  t.Add<&NetworkLayout::link>("link", LinkRate()).Sweeps<&Sweep::link>("-$0").Is(kTiming).NoLabel()
      .For(kPredict, "",
           "The rate of each host's link (default: the calibration's, else 10gbit,100gbit)")
      .For(kRunning, "", "Run in the lab, on hosts whose links have this rate, such as 10gbit");
  t.Add<&NetworkLayout::workers_per_host>("workers-per-host", processes)
      .Is(kTiming).Label({"per-host-$0", "1"})
      .For(kAnyJob, "", "Workers that share a host's link (default: 1)");
  t.Add<&NetworkLayout::hosts_per_rack>("hosts-per-rack", processes)
      .Is(kTiming).Label({"per-rack-$0"})
      .For(kAnyJob, "", "Workers' hosts that share a rack's uplink (default: no racks)");
  t.Add<&NetworkLayout::uplink>("uplink", LinkRate()).Is(kTiming)
      .For(kAnyJob, "", "The rate of a rack's uplink (default: that of --link)");
  t.Add<&SimulatedCluster::latency>("latency", Duration(absl::ZeroDuration()))
      .For(kPredict, "", "One way, between two hosts (default: the calibration's, else 25us; with "
                         "--shrink, 0s)");
  t.Add<&SimulatedCluster::host_link>("host-link", LinkRate())
      .For(kPredict, "",
           "Each worker's rate within its host (default: 80gbit; between GPUs, 800gbit)");
  t.Add<&SimulatedCluster::pcie>("pcie", LinkRate())
      .For(kPredict, "", "The rate between a GPU and its host (default: 200gbit)");
  t.Add<&SimulatedCluster::cores>("cores", processes)
      .For(kPredict, "", "Each worker's, for --threads and for communication (default: the "
                         "calibration's, else 7 more than compute takes)");
  t.Add<&SimulatedCluster::calibrate>("calibrate", Path("FILE"))
      .For(kPredict, "",
           "Take latency, rate and CPU costs from this result of a bench between two hosts");
  t.Add<&SimulatedCluster::measured>("measured", Path("FILE"))
      .For(kPredict, "", "Set the runs of this result of compare beside the predicted ones");
  t.Add<&SimulatedCluster::target_efficiency>("target-efficiency", Share("an efficiency"))
      .For(kPredict, "",
           "Find the fewest servers, the slowest link and the most workers that reach this");
  t.Add<&SimulatedCluster::worker_price>("worker-price", Positive())
      .For(kPredict, "", "For an hour: gives the cost of a million samples, and the cheapest run");
  t.Add<&SimulatedCluster::server_price>("server-price", Real(1e12))
      .For(kPredict, "", "Likewise (default: that of a worker)");
  t.Add<&NetworkLayout::shrink>("shrink", Count(1, 4096)).Is(kTiming).NoLabel()
      .For(kPredict, "", "Predict a run in the lab with this --shrink")
      .For(kRunning, "", "Lab: divide tensors, chunks and rates by this (default: in replay, what "
                         "this machine needs; else 1)");

  // The workload.
  t.Add<&Replay::profile>("profile", PathOr("FILE", ShippedProfileNames())).Is(kIgnored).NoLabel()
      .For(kTraining, "", "Replay this timeline instead of computing");
  t.Add<&Replay::step_time>("step-time", Duration(absl::Milliseconds(1))).Label({"step-$0"})
      .For(kTraining, "", "Stretch the profile so that a step computes for this long");
  t.Add<&Job::straggler>("straggler", RankAndFactor()).Is(kTiming)
      .For(kTraining, "", "Make one worker's compute this many times as slow");
  t.Add<&Job::jitter>("jitter", Real(100)).Is(kTiming).Label({"jitter-$0", "0"})
      .For(kTraining, "",
           "Delay each worker's every step at random, on average by this share of its compute");
  t.Add<&UserProgram::command>(kCommandFlag, ProgramArgument()).NoLabel()
      .For(kComputing, "", "Run this as each worker, instead of a built-in model; it chooses the "
                           "overlap and the compression unless they are given");
  t.Add<&UserProgram::directory>("directory", Path("DIR")).NoLabel()
      .For(kComputing, "", "Where that program runs (default: here)");
  t.Add<&ImageModel::model>("model", ModelName()).Is(kFixed).NoLabel()
      .For(kLearning, "vgg16-cifar", "What to train")
      .For(kProfile | kPredict, "vgg16-cifar", "What to record a profile of",
           Unlisted(GraphModel::kName, ModelName()));
  t.Add<&Training::data>("data", PathOr("DIR", {kSyntheticData})).Is(kIgnored).NoLabel()
      .For(kLearning, kSyntheticData, "A folder of IDX files, CIFAR binaries, images in class "
                                      "subfolders, or a graph in OGB's raw layout")
      .For(kProfile | kPredict, kSyntheticData,
           "A folder of IDX files, CIFAR binaries, or images in class subfolders");
  t.Add<&GraphModel::layers>("layers", Count(1, 64)).Label({.always = true})
      .For(kLearning, "2", "graphsage: its layers. With this model the other defaults are "
                           "--optimizer adam --weight-decay 5e-4 --steps 200 --eval-every 1");
  t.Add<&GraphModel::hidden>("hidden", Count(1, 65536)).Label({.always = true})
      .For(kLearning, "16", "graphsage: a node's features between two layers");
  t.Add<&GraphModel::dropout>("dropout", Real(1))
      .For(kLearning, "0.5", "graphsage: the share of those that a step drops");
  t.Add<&GraphModel::nodes>("nodes", Count(2, kMostNodes)).Label({.always = true})
      .For(kLearning, "20000", "graphsage: of the synthetic graph");
  t.Add<&GraphModel::edges>("edges", Count(0, kMostEdges))
      .For(kLearning, "", "graphsage: likewise (default: 10 for each node)");
  t.Add<&GraphModel::partition>("partition", OneOf<Partitioner>())
      .Is(kTiming).Label({"$0-partition"})
      .For(kLearning, "metis", "graphsage: how the nodes are shared out among the workers");
  t.Add<&GraphModel::pipeline>("pipeline", OffOrOn())
      .Sweeps<&Sweep::pipeline>("-pipeline-$0").Label({"pipelined"})
      .For(kLearning, "off",
           "graphsage: use the boundary's values of the step before, and swap them behind compute");
  t.Add<&GraphModel::smoothing>("smoothing", WeightOrSwitch("0.95"))  // PipeGCN's weight.
      .Label({.usual = "0"})
      .For(kLearning, "", "graphsage: keep a moving average of those, in which the old have this "
                          "weight; without a value, 0.95");
  t.Add<&ImageModel::batch_size, &Replay::batch_size, &UserProgram::batch_size>(
      "batch-size", Count(1, kMillion)).Label({"batch-$0"})
      .For(kComputing, "32",
           "Samples per worker and step; a program has no default, and is only described by it");
  t.Add<&ImageModel::global_batch_size>("global-batch-size", Count(1, kMillion))
      .Label({"global-batch-$0"})
      .For(kLearning, "", "Samples per step in all, instead of --batch-size: strong scaling");
  t.Add<&ImageModel::accumulate>("accumulate", Count(1, 1024))
      .For(kLearning, "1", "Batches whose gradients a worker adds up for each step");

  // Length and measurement. Several of these follow from the number of workers, so as labels they
  // would cut a scaling curve into single points.
  t.Add<&Job::steps>("steps", Count(1, kMostSteps)).GraphDefault("200").Is(kTiming).NoLabel()
      .For(kProfile, "7", "Steps in all, with the 2 or fewer that timing leaves out", Count(1, 100))
      .For(kTrain, "100", "Steps in all")
      // A comparison needs two steps, since a step's communication shows in the time of the next.
      .For(kComparing, "8", "Steps of each launch, with the 2 or fewer that timing leaves out",
           Count(2, kMostSteps))
      .For(kPredict, "8", "Steps to simulate; only --jitter gains from more", Count(2, 1000))
      .For(kBench, "0", "Timed push-pulls per size; 0 chooses by size", Count(0, kMostSteps));
  t.Add<&Training::epochs>("epochs", Count(1, kMillion)).Is(kTiming).NoLabel()
      .For(kLearning, "", "Passes over the training set, instead of --steps");
  t.Add<&Training::target_accuracy>("target-accuracy", Share("an accuracy")).NoLabel()
      .For(kComparing, "", "Train until the test set has this, and rank by the time that it took; "
                           "--steps is then the most, by default 1000");
  t.Add<&Training::eval_every>("eval-every", Count(0, kMostSteps)).GraphDefault("1").NoLabel()
      .For(kLearning, "",
           "Steps between evaluations of a graph, with 0 for never (default: 1); or between looks "
           "at a comparison's --target-accuracy (default: a 50th of --steps)");
  t.Add<&Job::repeats>("repeats", Count(1, 1000)).Is(kIgnored).NoLabel()
      .For(kComparing, "", "Launches of each configuration (default: 4; in replay, 1)")
      .For(kBench, "1", "Launches of each configuration");
  t.Add<&Job::seed>("seed", Count(0, std::numeric_limits<uint64_t>::max())).Is(kFixed)
      .For(kTraining, "0", "Decides the first weights, the order of samples and the jitter");
  t.Add<&Bench::sizes>("sizes", TensorSize())
      .For(kBench, "4KiB,64KiB,1MiB,16MiB,256MiB", "Bytes of one float32 tensor")
      .For(kPredict, "", "Predict a bench of these sizes, instead of training");

  // The optimizer. A graph's defaults are those of the reference implementation on Cora.
  t.Add<&Training::optimizer>("optimizer", OneOf<OptimizerKind>()).GraphDefault("adam").Is(kFixed)
      .For(kComputing, "sgd", "How weights are updated");
  t.Add<&Training::lr>("lr", Real(kUnbounded))
      .For(kLearning, "0.01", "Learning rate, never scaled by workers");
  t.Add<&Training::momentum>("momentum", Real(1)).For(kLearning, "0.9", "SGD's momentum");
  t.Add<&Training::weight_decay>("weight-decay", Real(kUnbounded)).GraphDefault("5e-4")
      .For(kLearning, "0", "L2 penalty");
  t.Add<&Training::clip_norm>("clip-norm", Positive())
      .For(kLearning, "", "Scale the mean gradient down to this L2 norm");
  t.Add<&Training::lr_schedule>("lr-schedule", OneOf<LrSchedule>())
      .For(kLearning, "constant", "How the learning rate falls");
  t.Add<&Training::warmup_steps>("warmup-steps", Count(0, kMostSteps))
      .For(kLearning, "0", "Steps over which the learning rate rises");

  // Output. No member of Output tells two runs apart, or shows in a label.
  t.Add<&Job::baseline>("baseline", Positive()).Is(kTiming).NoLabel()
      .For(kTrain, "", "Samples/s of one worker alone, for the efficiency (default: with metrics, "
                       "it is measured)");
  t.Add<&Output::metrics_listen>("metrics-listen", HostAndPort(0))
      .For(kExporting | kServe, "", "Serve Prometheus's metrics here");
  t.Add<&Request::metrics_linger>("metrics-linger", Duration(absl::ZeroDuration()))
      .For(kExporting, "1m", "At the end, wait at most this long for one more scrape");
  t.Add<&Output::out>("out", Path("DIR"))
      .For(kSweeping | kJobs, "",
           "Write result.json, result.csv and a comparison's report.html under this folder")
      .For(kTrain, "", "Write result.json, result.csv and checkpoints under this folder (default: "
                       "with --data, a new one)")
      .For(kServe, "", "Keep jobs and results under this folder (required)")
      .For(kProfile, ".", "Write profile.json under this folder");
  t.Add<&Output::checkpoint_every>("checkpoint-every", CountOrDuration(kMostSteps))
      .For(kTrain, "", "Write a checkpoint under --out after this many steps, or this long "
                       "(default: only at the end)");
  t.Add<&Output::resume>("resume", Switch())
      .For(kCompare | kTrain, "", "Go on from what --out holds, if anything");
  t.Add<&Output::max_restarts>("max-restarts", Count(0, kMillion))
      .For(kTrain, "0", "Times to go on from the last checkpoint after a failure");
  t.Add<&Output::trace>("trace", Path("FILE"))
      .For(kCompare | kTrain, "",
           "Write a timeline of all ranks' layers, chunks and waits, for Perfetto");
  t.Add<&Request::json>("json", Switch())
      .For(kAnyJob | kProfile | kJobs, "", "Print the document instead of a table");
  t.Add<&Request::dry_run>("dry-run", Switch())
      .For(kLaunching | kPredict, "", "Print the plan, and start nothing");
  // No member holds this one: the file is read before the request is made.
  t.Add("config", Path("FILE"))
      .For(kAllCommands, "", "Read flags from a YAML or JSON file; the command line overrides it");
  // clang-format on
  return std::move(t).Finish();
}

}  // namespace

const SettingsTable& Settings() {
  static const auto& table = *new SettingsTable(MakeSettingsTable());
  return table;
}

}  // namespace gradsync
