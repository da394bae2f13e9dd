#ifndef GRADSYNC_CONTROL_TRACKER_TRACKER_H_
#define GRADSYNC_CONTROL_TRACKER_TRACKER_H_

#include <functional>
#include <map>
#include <string_view>
#include <utility>

#include "base/socket.h"
#include "control/tracker/tracker_state.h"

namespace gradsync {

// The tracker's server: drives a TrackerState with sockets and a clock. No client can block it.
class Tracker final : private TrackerState::Output {
 public:
  using Logger = std::function<void(std::string_view line)>;

  Tracker(Socket listener, TrackerLimits limits, Logger log)
      : listener_(std::move(listener)), log_(std::move(log)), state_(limits, *this) {}

  // Serves on this thread until `should_stop`, which it asks ten times a second or more.
  void Serve(const std::function<bool()>& should_stop);

 private:
  using Connection = TrackerState::Connection;

  void Send(Connection to, std::string_view bytes) override;
  void Close(Connection connection) override { sockets_.erase(connection); }
  void Log(std::string_view line) override { log_(line); }

  void Read(Connection from);
  bool AcceptSome();

  const Socket listener_;
  const Logger log_;
  std::map<Connection, Socket> sockets_;
  Connection next_connection_ = 0;
  TrackerState state_;
};

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_TRACKER_TRACKER_H_
