#ifndef GRADSYNC_TESTS_JOB_JOBS_H_
#define GRADSYNC_TESTS_JOB_JOBS_H_

#include <algorithm>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_split.h"
#include "job/job.h"
#include "job/make_request.h"
#include "job/request.h"
#include "job/settings.h"
#include "job/sweep.h"

namespace gradsync {

// Reads a line such as "compare --workers 2,4 --deterministic -- python train.py", in which spaces
// separate the arguments. Throws if the line is refused. Link gradsync_request.
inline Request RequestOf(std::string_view line) {
  const std::vector<std::string> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
  const auto command = std::ranges::find(kCommands, words.at(0), &CommandInfo::name);
  if (command == kCommands.end()) throw std::invalid_argument(words[0] + " is not a command");
  GivenFlags by_name;  // The last wins, as on the command line.
  for (auto word = words.begin() + 1; word != words.end();) {
    const std::string& name = *word++;
    const bool is_program = name == "--";
    const Flag* flag =
        FindFlag(is_program ? std::string(kCommandFlag) : name.substr(2), command->command);
    if (flag == nullptr) throw std::invalid_argument(name + " is not a flag of " + words[0]);
    ValueList values;
    while (word != words.end() && (is_program || !word->starts_with("--")))
      values.emplace_back(*word++);
    if (values.empty()) values.emplace_back(std::string("true"));
    by_name[flag->name] = {flag, values, name};
  }
  std::vector<GivenFlag> given;
  for (const auto& [name, flag] : by_name) given.push_back(flag);
  return MakeRequest(*command, given, {}).value();
}

inline Sweep SweepOfFlags(std::string_view line) { return RequestOf(line).sweep; }

// The first job of the line's sweep. It is not resolved.
inline Job JobOfFlags(std::string_view line) { return Expand(SweepOfFlags(line)).value().at(0); }

}  // namespace gradsync

#endif  // GRADSYNC_TESTS_JOB_JOBS_H_
