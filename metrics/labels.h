#ifndef GRADSYNC_METRICS_LABELS_H_
#define GRADSYNC_METRICS_LABELS_H_

#include <prometheus/labels.h>

#include "job/job.h"

namespace gradsync {

// The labels that name a resolved job's configuration. No label names one run of it, since the
// number of series would then grow without end.
prometheus::Labels LabelsOf(const Job& job);

}  // namespace gradsync

#endif  // GRADSYNC_METRICS_LABELS_H_
