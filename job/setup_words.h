#ifndef GRADSYNC_JOB_SETUP_WORDS_H_
#define GRADSYNC_JOB_SETUP_WORDS_H_

#include <string>
#include <vector>

#include "job/job.h"

namespace gradsync {

// The words of the metrics' `setup` label: one for each setting that keeps this job's figures from
// being compared with those of a job with the defaults, such as "wire-bf16" or "edges-4000".
// Settings that have labels of their own, and paths, have no word.
std::vector<std::string> SetupWords(const Job& job);

}  // namespace gradsync

#endif  // GRADSYNC_JOB_SETUP_WORDS_H_
