// Either end of a raw TCP echo, whose connected socket is standard input. The client sends a buffer
// while it receives the echo into another, and prints the median seconds that this takes.
//
//   tcp_echo server
//   tcp_echo client WARMUPS BYTES ITERATIONS

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace {

constexpr int kSocket = STDIN_FILENO;
// Small enough to stay in the server's cache between its two system calls.
constexpr size_t kRelayBytes = 256 << 10;

[[noreturn]] void Fail(const char* reason) {
  std::fprintf(stderr, "tcp_echo: %s\n", reason);
  std::_Exit(1);
}

void SendAll(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = send(kSocket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0) Fail("the connection broke while sending");
    bytes = bytes.subspan(sent);
  }
}

void ReceiveAll(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t received = recv(kSocket, bytes.data(), bytes.size(), 0);
    if (received <= 0) Fail("the connection broke while receiving");
    bytes = bytes.subspan(received);
  }
}

void Serve() {
  std::vector<std::byte> relay(kRelayBytes);
  while (true) {
    const ssize_t received = recv(kSocket, relay.data(), relay.size(), 0);
    if (received <= 0) return;
    SendAll(std::span(relay).first(received));
  }
}

double MedianSeconds(int warmups, int64_t bytes, int iterations) {
  std::vector<uint32_t> message(bytes / sizeof(uint32_t));
  std::vector<uint32_t> echo(message.size());
  std::vector<double> seconds;
  for (int iteration = -warmups; iteration < iterations; ++iteration) {
    std::iota(message.begin(), message.end(), static_cast<uint32_t>(iteration));
    const auto start = std::chrono::steady_clock::now();
    const std::jthread sender([&message] { SendAll(std::as_bytes(std::span(message))); });
    ReceiveAll(std::as_writable_bytes(std::span(echo)));
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (iteration >= 0) seconds.push_back(elapsed.count());
    if (echo != message) Fail("the echo differs from the message");
  }
  std::ranges::sort(seconds);
  return seconds[iterations / 2];
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view role = argc > 1 ? argv[1] : "";
  if (role == "server" && argc == 2) {
    Serve();
  } else if (role == "client" && argc == 5) {
    std::printf("%.9f\n",
                MedianSeconds(std::stoi(argv[2]), std::stoll(argv[3]), std::stoi(argv[4])));
  } else {
    std::fputs("usage: tcp_echo server | tcp_echo client WARMUPS BYTES ITERATIONS\n", stderr);
    return 2;
  }
}
