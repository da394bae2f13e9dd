#include "cluster/lab_network.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/endpoint.h"
#include "base/rate.h"
#include "base/status_macros.h"
#include "cluster/process.h"

namespace gradsync {
namespace {

constexpr char kBridge[] = "br0";
constexpr int kSubnetBits = 16;

// In 198.18.0.0/15, which is set aside for benchmarks. The switch is number -1.
in_addr AddressOf(int host) { return {htonl(0xC6120000 + 2 + host)}; }

// Bind mounts of the hosts' namespaces, which keep them alive.
std::string NamespaceFile(const std::string& host) {
  return absl::StrCat(kLabScratch, "/", host, ".net");
}

absl::Status Check(int result, std::string_view what) {
  if (result >= 0) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("cannot ", what, ": ", std::strerror(errno)));
}

absl::Status WriteFile(const std::string& path, const std::string& text) {
  std::ofstream file(path);
  return Check(file << text << std::flush ? 0 : -1, absl::StrCat("write ", path));
}

absl::Status Join(const std::string& namespace_file) {
  const int fd = open(namespace_file.c_str(), O_RDONLY | O_CLOEXEC);
  const absl::Status status =
      Check(fd < 0 ? fd : setns(fd, 0), absl::StrCat("enter ", namespace_file));
  close(fd);
  return status;
}

absl::Status BecomeRootOfNewNamespaces() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  RETURN_IF_ERROR(Check(unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID), "make namespaces"));
  RETURN_IF_ERROR(WriteFile("/proc/self/setgroups", "deny"));
  RETURN_IF_ERROR(WriteFile("/proc/self/uid_map", absl::StrFormat("0 %d 1", user)));
  RETURN_IF_ERROR(WriteFile("/proc/self/gid_map", absl::StrFormat("0 %d 1", group)));
  RETURN_IF_ERROR(
      Check(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "keep mounts private"));
  return Check(mount("lab", kLabScratch, "tmpfs", 0, nullptr), "mount a scratch folder");
}

// Moves this process to a new network namespace, which stays behind under `host`'s name.
absl::StatusOr<Netlink> MoveToNewNetwork(const std::string& host) {
  RETURN_IF_ERROR(Check(unshare(CLONE_NEWNET), "make a network namespace"));
  const std::string file = NamespaceFile(host);
  RETURN_IF_ERROR(WriteFile(file, ""));
  RETURN_IF_ERROR(Check(mount("/proc/self/ns/net", file.c_str(), nullptr, MS_BIND, nullptr),
                        "keep a network namespace"));
  // As on a tuned cluster, and the same whatever this machine's defaults are. Links drop nothing,
  // so Reno simply fills them, where BBR would pace and pause to probe.
  for (const auto& [setting, value] : {std::pair{"ipv4/tcp_congestion_control", "reno"},
                                       {"ipv4/tcp_slow_start_after_idle", "0"},
                                       {"ipv6/conf/default/disable_ipv6", "1"},
                                       {"bridge/bridge-nf-call-iptables", "0"}}) {
    WriteFile(absl::StrCat("/proc/sys/net/", setting), value).IgnoreError();
  }
  ASSIGN_OR_RETURN(Netlink network, Netlink::Open());
  RETURN_IF_ERROR(network.BringUp("lo"));
  return network;
}

// Brings up one end of a link, and shapes what leaves it.
absl::Status Plug(Netlink& network, const std::string& interface, int64_t bytes_per_second,
                  const LabShape& shape) {
  const int64_t slowest = shape.racks.empty()
                              ? shape.bytes_per_second
                              : std::min(shape.bytes_per_second, shape.uplink_bytes_per_second);
  RETURN_IF_ERROR(network.BringUp(interface, static_cast<uint32_t>(LabPacketBytes(slowest))));
  return network.Shape(interface, ShapingFor(bytes_per_second));
}

std::string BridgeOf(int rack) { return absl::StrCat("rack", rack); }

absl::Status AddRack(Netlink& at_switch, int rack, const LabShape& shape) {
  const std::string up = absl::StrCat("up", rack);
  const std::string down = absl::StrCat("down", rack);
  RETURN_IF_ERROR(at_switch.AddBridge(BridgeOf(rack)));
  RETURN_IF_ERROR(at_switch.BringUp(BridgeOf(rack)));
  const int here = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
  RETURN_IF_ERROR(at_switch.AddVeth(up, BridgeOf(rack), down, here));
  close(here);
  RETURN_IF_ERROR(at_switch.JoinBridge(down, kBridge));
  RETURN_IF_ERROR(Plug(at_switch, up, shape.uplink_bytes_per_second, shape));
  return Plug(at_switch, down, shape.uplink_bytes_per_second, shape);
}

absl::Status BuildNetwork(const LabShape& shape) {
  ASSIGN_OR_RETURN(Netlink at_switch, MoveToNewNetwork(kLabSwitch));
  RETURN_IF_ERROR(at_switch.AddBridge(kBridge));
  RETURN_IF_ERROR(at_switch.AddAddress(kBridge, AddressOf(-1), kSubnetBits));
  RETURN_IF_ERROR(at_switch.BringUp(kBridge));
  for (const int rack : std::set(shape.racks.begin(), shape.racks.end())) {
    RETURN_IF_ERROR(AddRack(at_switch, rack, shape));
  }
  for (int index = 0; index < shape.hosts; ++index) {
    const std::string host = LabHostName(index);
    ASSIGN_OR_RETURN(Netlink at_host, MoveToNewNetwork(host));
    const int host_namespace = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    RETURN_IF_ERROR(Join(NamespaceFile(kLabSwitch)));
    // The switch's end of the link is named after the host.
    const std::string bridge = shape.racks.empty() ? kBridge : BridgeOf(shape.racks[index]);
    RETURN_IF_ERROR(at_switch.AddVeth(host, bridge, kLabInterface, host_namespace));
    close(host_namespace);
    RETURN_IF_ERROR(Plug(at_switch, host, shape.bytes_per_second, shape));
    RETURN_IF_ERROR(Join(NamespaceFile(host)));
    RETURN_IF_ERROR(at_host.AddAddress(kLabInterface, AddressOf(index), kSubnetBits));
    RETURN_IF_ERROR(Plug(at_host, kLabInterface, shape.bytes_per_second, shape));
  }
  return absl::OkStatus();
}

}  // namespace

std::string LabHostName(int index) { return absl::StrCat("host", index); }

// The queue is long enough that nothing is dropped.
Shaping ShapingFor(int64_t bytes_per_second) {
  const auto bytes_in = [&](double seconds, double least) {
    return static_cast<uint32_t>(std::clamp(bytes_per_second * seconds, least, 0x1p30));
  };
  return {bytes_per_second, bytes_in(LabBurstSeconds(bytes_per_second), 0),
          bytes_in(0.2, 16 << 20)};
}

std::string LabAddressOf(int host) { return Endpoint{ntohl(AddressOf(host).s_addr)}.host(); }

std::vector<std::string> LabShape::ToArguments() const {
  std::vector words = {absl::StrCat(hosts), absl::StrCat(bytes_per_second)};
  if (!racks.empty()) words.push_back(absl::StrCat(uplink_bytes_per_second));
  for (const int rack : racks) words.push_back(absl::StrCat(rack));
  return words;
}

std::optional<LabShape> LabShape::FromArguments(std::span<const std::string> words) {
  std::vector<int64_t> numbers;
  for (const std::string& word : words) {
    if (!absl::SimpleAtoi(word, &numbers.emplace_back())) return std::nullopt;
  }
  if (numbers.size() < 2) return std::nullopt;
  LabShape shape{static_cast<int>(numbers[0]), numbers[1]};
  if (numbers.size() == 2) return shape;
  shape.uplink_bytes_per_second = numbers[2];
  shape.racks.assign(numbers.begin() + 3, numbers.end());
  return std::ssize(shape.racks) == shape.hosts ? std::optional(shape) : std::nullopt;
}

absl::Status KeepLab(const LabShape& shape) {
  if (const absl::Status status = BecomeRootOfNewNamespaces(); !status.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        status.message(),
        ". This system forbids user namespaces. Allow them with 'sysctl "
        "user.max_user_namespaces=15000'"
        " and, where they exist, 'kernel.unprivileged_userns_clone=1' and "
        "'kernel.apparmor_restrict_unprivileged_userns=0'; in Docker, run with '--security-opt "
        "seccomp=unconfined --security-opt apparmor=unconfined'"));
  }
  if (const absl::Status status = BuildNetwork(shape); !status.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        status.message(),
        ". The lab needs 'modprobe -a bridge veth sch_tbf', and user.max_net_namespaces above its "
        "number of hosts"));
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // The first process of a PID namespace takes all the others with it.
  const pid_t first = fork();
  RETURN_IF_ERROR(Check(first, "start the lab's first process"));
  if (first == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::signal(SIGCHLD, SIG_IGN);  // Reaps orphans.
    std::cout << kLabReady << std::flush;
    while (std::cout) pause();
    _exit(1);
  }
  waitpid(first, nullptr, 0);
  return absl::AbortedError("the lab was killed");
}

absl::StatusOr<int> EnterLab(pid_t keeper, const std::string& host,
                             const std::vector<std::string>& command) {
  const std::string namespaces = absl::StrCat("/proc/", keeper, "/ns/");
  if (std::error_code ignored;
      !std::filesystem::equivalent(namespaces + "user", "/proc/self/ns/user", ignored)) {
    // Entering a mount namespace resets the working folder.
    const std::filesystem::path folder = std::filesystem::current_path(ignored);
    for (const char* kind : {"user", "mnt", "pid_for_children"}) {
      RETURN_IF_ERROR(Join(namespaces + kind));
    }
    std::filesystem::current_path(folder, ignored);
  }
  RETURN_IF_ERROR(Join(NamespaceFile(host)));
  RETURN_IF_ERROR(Check(unshare(CLONE_NEWUTS), "make a host name"));
  RETURN_IF_ERROR(Check(sethostname(host.data(), host.size()), "set the host name"));
  // setns does not move this process into the lab's PID namespace, but only its children.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  ASSIGN_OR_RETURN(const auto child, Process::Start({.arguments = command,
                                                     .environment = {{"TMPDIR", kLabScratch}}}));
  const ProcessExit exit = child->Wait();
  return exit.signal != 0 ? 128 + exit.signal : exit.code;
}

}  // namespace gradsync
