#ifndef GRADSYNC_TESTS_GPU_MEETING_H_
#define GRADSYNC_TESTS_GPU_MEETING_H_

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

#include "absl/time/clock.h"
#include "base/address.h"
#include "runtime/join.h"

namespace gradsync {

// How the ranks of the GPU check, which no launcher starts, find their next job: rank 0 leaves its
// address in the folder that MEETING_FOLDER names. Gives nothing where that is not set.
inline std::optional<Rendezvous> NextMeeting() {
  const char* const folder = std::getenv("MEETING_FOLDER");
  const char* const rank = std::getenv("RANK");
  if (folder == nullptr || rank == nullptr) return std::nullopt;
  static int jobs = 0;
  const std::string file = std::string(folder) + "/" + std::to_string(jobs++);
  Rendezvous meeting{std::string(kLoopback), [file](const std::string& invitation) {
                       std::ofstream(file + ".part") << invitation;
                       std::filesystem::rename(file + ".part", file);
                     }};
  while (std::string(rank) != "0" && !std::getline(std::ifstream(file), meeting.invitation)) {
    absl::SleepFor(absl::Milliseconds(2));
  }
  return meeting;
}

}  // namespace gradsync

#endif  // GRADSYNC_TESTS_GPU_MEETING_H_
