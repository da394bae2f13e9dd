#ifndef GRADSYNC_PYTHON_NATIVE_WAITING_H_
#define GRADSYNC_PYTHON_NATIVE_WAITING_H_

#include <cstdint>
#include <functional>
#include <stdexcept>

#include "absl/status/status.h"
#include "gradsync/ticket.h"

// Waits as Python expects them: without the GIL, and ended by a signal whose handler raises. All
// are called with the GIL, and throw where Python is to raise.

namespace gradsync::python {

// Becomes gradsync.Error.
class Error : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

void ThrowIfError(const absl::Status& status);

// An operation whose wait was interrupted goes on, and may be waited on again.
void Wait(const Ticket& ticket);
void WaitOnStream(const Ticket& ticket, uintptr_t stream);

// Runs a blocking `call` that has no ticket on a thread of its own, and waits for it. After an
// interruption `call` keeps running, so it must own all that it uses. `abandon` is then called, and
// should make it return.
void Call(std::function<absl::Status()> call, const std::function<void()>& abandon);

}  // namespace gradsync::python

#endif  // GRADSYNC_PYTHON_NATIVE_WAITING_H_
