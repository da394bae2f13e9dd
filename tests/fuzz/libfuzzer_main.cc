// Joins a target to libFuzzer. libFuzzer's own limits go by the wall clock, so on a busy machine
// they cut a run short and take a pause for a hang. These two count CPU time.

#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <ctime>

#include "absl/strings/numbers.h"
#include "tests/fuzz/fuzz.h"

namespace gradsync {
namespace {

constexpr int kHangSeconds = 10;

class CpuAlarm {
 public:
  explicit CpuAlarm(int signal) {
    sigevent event{.sigev_signo = signal, .sigev_notify = SIGEV_SIGNAL};
    Require(timer_create(CLOCK_PROCESS_CPUTIME_ID, &event, &timer_) == 0);
  }

  void Set(int seconds) {
    const itimerspec time{.it_value = {.tv_sec = seconds}};
    Require(timer_settime(timer_, 0, &time, nullptr) == 0);
  }

 private:
  timer_t timer_;
};

}  // namespace
}  // namespace gradsync

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* text = std::getenv("GRADSYNC_FUZZ_SECONDS");
  if (int seconds = 0; text != nullptr && absl::SimpleAtoi(text, &seconds)) {
    gradsync::CpuAlarm(SIGUSR1).Set(seconds);  // libFuzzer ends in good order.
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static gradsync::CpuAlarm hang(SIGABRT);  // libFuzzer saves the input.
  hang.Set(gradsync::kHangSeconds);
  // Each of these programs is linked with one target.
  const auto fuzz = gradsync::FuzzTarget::All().begin()->second;
  fuzz(gradsync::Input({reinterpret_cast<const char*>(data), size}));
  return 0;
}
