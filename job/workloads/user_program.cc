#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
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

}  // namespace gradsync::workloads
