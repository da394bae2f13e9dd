#ifndef GRADSYNC_WORKER_JOB_OPTIONS_H_
#define GRADSYNC_WORKER_JOB_OPTIONS_H_

#include "gradsync/options.h"
#include "proto/job.pb.h"

namespace gradsync {

// The store's options for a resolved job.
Options OptionsOf(const v1::Job& job);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_JOB_OPTIONS_H_
