// gradsync._native, which only the package itself uses. _native.pyi has its types.

#include <nanobind/nanobind.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>
#include <utility>

#include "control/address.h"
#include "control/grpc_setup.h"
#include "control/stop_signals.h"
#include "core/freed_memory.h"
#include "core/version.h"
#include "python/native/job.h"
#include "python/native/waiting.h"
#include "runtime/nccl_steering.h"
#include "runtime/option_names.h"
#include "runtime/placement.h"

namespace gradsync::python {
namespace {

namespace nb = nanobind;

template <typename Names>
void BindChoices(nb::module_& module, const char* name, const Names& names) {
  nb::enum_<typename Names::value_type::first_type> choices(module, name);
  for (const auto& [value, word] : names) choices.value(std::string(word).c_str(), value);
}

void BindOptions(nb::module_& module) {
  BindChoices(module, "Mode", kModeNames);
  BindChoices(module, "Algorithm", kAlgorithmNames);
  BindChoices(module, "Transport", kTransportNames);
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("mode", &Options::mode)
      .def_rw("algorithm", &Options::algorithm)
      .def_rw("servers", &Options::servers)
      .def_rw("transport", &Options::transport)
      .def_rw("rank", &Options::rank)
      .def_rw("workers", &Options::workers)
      .def_rw("coordinator", &Options::coordinator)
      .def_rw("interface", &Options::interface)
      .def_rw("deterministic", &Options::deterministic)
      .def_rw("tracker", &Options::tracker)
      .def_rw("job_id", &Options::job_id)
      .def("set_timeout",
           [](Options& options, double seconds) { options.timeout = absl::Seconds(seconds); });
  nb::class_<Rendezvous>(module, "Rendezvous")
      .def(nb::init<std::string, std::function<void(const std::string&)>, std::string>());

  nb::class_<Placement>(module, "Placement")
      .def(nb::init<>())
      .def_rw("rank", &Placement::rank)
      .def_rw("workers", &Placement::workers)
      .def_ro("has_mpi", &Placement::has_mpi)
      .def_rw("single_host", &Placement::single_host)
      .def_rw("local_rank", &Placement::local_rank);
  module.def("network_id", NetworkId);
  module.def("steer_nccl", [](const Options& options, bool has_started) {
    ThrowIfError(SteerNccl(options, has_started));
  });
  module.def("silence_grpc", [] { SetGrpcDefault("GRPC_VERBOSITY", "NONE"); });
  module.def("detect_placement", [] {
    const absl::StatusOr<std::optional<Placement>> placement = DetectPlacement();
    ThrowIfError(placement.status());
    return placement->value_or(Placement{.single_host = true});
  });
}

void BindTensors(nb::module_& module) {
  BindChoices(module, "Compression", kCompressionNames);
  nb::enum_<DataType>(module, "DataType")
      .value("float16", DataType::kFloat16)
      .value("bfloat16", DataType::kBFloat16)
      .value("float32", DataType::kFloat32)
      .value("float64", DataType::kFloat64)
      .value("int32", DataType::kInt32)
      .value("int64", DataType::kInt64);
  nb::class_<TensorSpec>(module, "Spec")
      .def("__init__", [](TensorSpec* spec, std::string name, std::vector<int64_t> shape,
                          DataType type, Compression compression) {
        new (spec) TensorSpec{std::move(name), std::move(shape), type};
        spec->compression = compression;
      });
  nb::enum_<LaunchOrder>(module, "LaunchOrder")
      .value("by_urgency", LaunchOrder::kByUrgency)
      .value("as_submitted", LaunchOrder::kAsSubmitted)
      .value("beside_own_nccl", LaunchOrder::kBesideOwnNccl);
  nb::class_<Ticket>(module, "Ticket")
      .def("wait", Wait)
      .def("wait_on_stream", WaitOnStream)
      .def("queued", &Ticket::Queued)
      .def("done",
           [](const Ticket& ticket) { return ticket.WaitFor(absl::ZeroDuration()).has_value(); });
}

void BindJob(nb::module_& module) {
  // A converted array would be a copy, which nothing keeps alive.
  const auto array = nb::arg("array").noconvert();
  nb::class_<Job>(module, "Job")
      .def(nb::init<const Options&, const Placement&, std::optional<Rendezvous>>(),
           nb::arg("options"), nb::arg("placement"), nb::arg("rendezvous").none())
      .def_prop_ro("rank", &Job::rank)
      .def_prop_ro("workers", &Job::workers)
      .def_prop_ro("uses_nccl_allreduce", &Job::UsesNcclAllreduce)
      .def_prop_ro(
          "task", [](const Job& job) { return v1::Assignment::Task_Name(job.assignment().task()); })
      .def_prop_ro("steps", [](const Job& job) { return job.assignment().job().steps(); })
      .def_prop_ro("overlap", [](const Job& job) { return job.assignment().job().overlap(); })
      .def_prop_ro("compression",
                   [](const Job& job) { return job.assignment().job().compression(); })
      .def("init", &Job::Init, nb::arg("specs"), nb::arg("gpu").none())
      .def("release", &Job::Release)
      .def("push_pull", &Job::PushPull, nb::arg("key"), array, nb::arg("stream"), nb::arg("order"),
           nb::arg("mean"))
      .def("broadcast", &Job::Broadcast, nb::arg("key"), array, nb::arg("stream"), nb::arg("order"),
           nb::arg("root"))
      .def("barrier", &Job::Barrier)
      .def("end_step", &Job::EndStep)
      .def("forget_steps", &Job::ForgetSteps)
      .def("leave_timing_to_program", &Job::LeaveTimingToProgram)
      .def("add_step_times", &Job::AddStepTimes)
      .def("describe", &Job::Describe)
      .def("stop_requested", &Job::StopRequested)
      .def("fail", &Job::Fail)
      .def("prepare_to_leave", &Job::PrepareToLeave)
      .def("leave", &Job::Leave);
}

}  // namespace
}  // namespace gradsync::python

NB_MODULE(_native, module) {
  using namespace gradsync::python;  // NOLINT(google-build-using-namespace)
  // A job that has failed keeps its tickets to the end.
  nanobind::set_leak_warnings(false);
  const nanobind::exception<Error> error(module, "Error", PyExc_RuntimeError);
  error.attr("__module__") = "gradsync";
  error.attr("__doc__") = "The job has failed, or the library has refused a call.";
  module.attr("version") = std::string(gradsync::Version());
  module.def("keep_freed_memory", gradsync::KeepFreedMemory);
  module.def("leave_stop_signals_to", [](pid_t parent) {
    gradsync::ExitOnSigtermFrom(parent, /*exit_status=*/0);
    gradsync::CancelJobsOnSignal();
  });
  BindOptions(module);
  BindTensors(module);
  BindJob(module);
}
