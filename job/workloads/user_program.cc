#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "job/profile.h"
#include "job/workloads/kinds.h"

namespace gradsync::workloads {

Facts FactsOf(const UserProgram& program) {
  return {.traits = {.computes = true, .has_own_loop = true}, .batch_size = program.batch_size};
}

std::string Describe(const UserProgram& program, std::string_view /*hardware*/) {
  std::string text = absl::StrCat("Program '", absl::StrJoin(program.command, " "), "'");
  if (program.batch_size > 0)
    absl::StrAppend(&text, ", batch ", *program.batch_size, " per worker");
  return text;
}

int64_t WorkerMemoryBytes(const UserProgram& /*program*/) { return 4 * kProcessBytes; }

// Only a prediction has a profile of the program.
void Resolve(UserProgram& program, const Resources& resources) {
  if (resources.profile) program.batch_size = BatchSizeOf(*resources.profile);
}

}  // namespace gradsync::workloads
