#include "python/native/waiting.h"

#include <nanobind/nanobind.h>

#include <bit>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "core/completion.h"

namespace gradsync::python {
namespace {

constexpr absl::Duration kSignalPeriod = absl::Milliseconds(50);

// Nothing if a signal's handler has raised.
std::optional<absl::Status> WaitForEndOrSignal(const Ticket& ticket) {
  // Taking the GIL back can cost a whole switch interval.
  if (std::optional<absl::Status> ended = ticket.WaitFor(absl::ZeroDuration())) return ended;
  const nanobind::gil_scoped_release released;
  return Completion::WaitUnless(ticket, kSignalPeriod, [] {
    const nanobind::gil_scoped_acquire acquired;
    return PyErr_CheckSignals() != 0;
  });
}

}  // namespace

void ThrowIfError(const absl::Status& status) {
  if (!status.ok()) throw Error(std::string(status.message()));
}

void Wait(const Ticket& ticket) {
  const std::optional<absl::Status> status = WaitForEndOrSignal(ticket);
  if (!status) throw nanobind::python_error();
  ThrowIfError(*status);
}

void WaitOnStream(const Ticket& ticket, uintptr_t stream) {
  Wait(ticket.Queued());
  ThrowIfError(ticket.WaitOnStream(std::bit_cast<CUstream_st*>(stream)));
}

void Call(std::function<absl::Status()> call, const std::function<void()>& abandon) {
  const auto ended = std::make_shared<Completion>(nullptr);
  std::thread([ended, call = std::move(call)]() mutable {
    absl::Status status;
    try {
      status = call();
    } catch (const std::exception& error) {
      status = absl::UnknownError(error.what());
    }
    // What it owns is gone before the caller goes on.
    call = nullptr;
    ended->End(status);
  }).detach();
  try {
    Wait(ended->ticket());
  } catch (const nanobind::python_error&) {
    abandon();
    throw;
  }
}

}  // namespace gradsync::python
