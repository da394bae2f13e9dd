#include "tests/end_to_end/program.h"

#include <google/protobuf/json/json.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <random>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/shell.h"

namespace gradsync {
namespace {

std::string Contents(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

bool Eventually(absl::Duration timeout, const std::function<bool()>& condition) {
  for (const absl::Time deadline = Now() + timeout; !condition();) {
    if (Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(10));
  }
  return true;
}

}  // namespace

TempFolder::TempFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "gradsync-test-XXXXXX";
  path_ = mkdtemp(pattern.data());
}

TempFolder::~TempFolder() { std::filesystem::remove_all(path_); }

std::string TempFolder::Write(const std::string& name, const std::string& text) const {
  std::ofstream(path_ / name) << text;
  std::filesystem::permissions(path_ / name, std::filesystem::perms::owner_all);
  return path_ / name;
}

Program::Program(const std::string& command) {
  const std::string line = absl::StrReplaceAll(
      command, {{"gradsync ", ShellLine({GRADSYNC_PROGRAM}) + " "},
                {"mpirun ", ShellLine({GRADSYNC_MPIRUN}) +
                                " --allow-run-as-root --map-by :OVERSUBSCRIBE --bind-to none "}});
  // Descendants are known by a variable that they inherit, which also finds orphans. The command
  // runs in its own folder, since a `train` without --out may keep its weights there.
  process_ = *Process::Start(
      {.arguments = {"sh", "-c",
                     absl::StrCat("cd \"${OUT%/*}\" && exec env ", line, " >\"$OUT\" 2>\"$ERR\"")},
       .environment = {{"OUT", folder_ / "out"}, {"ERR", folder_ / "err"}}});
}

std::string Program::out() const { return Contents(folder_ / "out"); }
std::string Program::err() const { return Contents(folder_ / "err"); }

int Program::Wait(absl::Duration timeout) {
  const std::optional<ProcessExit> exit = process_->WaitFor(timeout);
  return exit && exit->signal == 0 ? exit->code : -1;
}

v1::Result Program::Result(int status) {
  EXPECT_EQ(Wait(), status) << err();
  v1::Result result;
  EXPECT_OK(google::protobuf::json::JsonStringToMessage(out(), &result));
  return result;
}

bool Program::AwaitMessage(const std::string& text) {
  return Eventually(absl::Minutes(1), [&] { return absl::StrContains(err(), text); });
}

std::map<pid_t, std::string> Program::Descendants() const {
  std::map<pid_t, std::string> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    pid_t id = 0;
    if (absl::SimpleAtoi(entry.path().filename().string(), &id) &&
        absl::StrContains(Contents(entry.path() / "environ"), folder_ / "out")) {
      std::ranges::replace(found[id] = Contents(entry.path() / "cmdline"), '\0', ' ');
    }
  }
  return found;
}

pid_t Program::AwaitDescendant(const std::string& text) const {
  pid_t found = 0;
  Eventually(absl::Minutes(1), [&] {
    for (const auto& [id, line] : Descendants()) {
      if (absl::StrContains(line, text)) found = id;
    }
    return found != 0;
  });
  return found;
}

std::map<pid_t, std::string> Program::Leftovers(absl::Duration timeout) const {
  Eventually(timeout, [&] { return Descendants().empty(); });
  return Descendants();
}

v1::Run RunOf(const std::string& command) {
  const v1::Result result = Program(command + " --json").Result();
  EXPECT_EQ(result.runs_size(), 1);
  return result.runs().empty() ? v1::Run() : result.runs(0);
}

std::string SmallReplay(const TempFolder& folder, absl::Duration step) {
  constexpr char kProfile[] = R"({"format": 1, "model": "small", "batch_size": 1, "layers": [
      {"name": "first", "forward_ms": 1, "backward_ms": 2, "elements": [100000, 100]},
      {"name": "last", "forward_ms": 1, "backward_ms": 2, "elements": [1000, 10]}]})";
  return absl::StrCat("--profile ", folder.Write("small.json", kProfile), " --step-time ",
                      absl::FormatDuration(step));
}

std::string FreeAddress() {
  const int fd = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  // Below the ports that the kernel hands out, one of which any new socket may take meanwhile.
  std::random_device random;
  do {
    address.sin_port = htons(std::uniform_int_distribution<uint16_t>(10'000, 32'767)(random));
  } while (bind(fd, reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0 &&
           errno == EADDRINUSE);
  close(fd);
  return absl::StrCat("127.0.0.1:", ntohs(address.sin_port));
}

}  // namespace gradsync
