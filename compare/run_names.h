#ifndef GRADSYNC_COMPARE_RUN_NAMES_H_
#define GRADSYNC_COMPARE_RUN_NAMES_H_

#include <string>
#include <string_view>

#include "proto/result.pb.h"

// What sentences call a run. Its id is for tables and files.

namespace gradsync {

// "PS (2 servers) with 8 workers on 10 Gbit/s".
std::string DescribeInWords(const v1::Run& run);

// "PS (2 servers)", for a sentence that has already given the workers and the link.
std::string RunName(const v1::Run& run);

// "8 workers on 10 Gbit/s".
std::string SettingName(int workers, std::string_view link);
std::string LinkName(std::string_view link);

// Names a mode, or a verdict's `fastest` or `cheapest`: "PS", "allreduce", "tie", "undecided".
std::string OutcomeName(std::string_view outcome);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_RUN_NAMES_H_
