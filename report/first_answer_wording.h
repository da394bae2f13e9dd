#ifndef GRADSYNC_REPORT_FIRST_ANSWER_WORDING_H_
#define GRADSYNC_REPORT_FIRST_ANSWER_WORDING_H_

#include <string>
#include <vector>

#include "proto/result.pb.h"
#include "report/result_view.h"

// The sentences that the terminal and the report share for a result that has a `first_answer`.

namespace gradsync::report {

// Whether this machine replayed a profile, rather than trained a model.
bool IsReplayedHere(const v1::Result& result);

// What ran on this machine, and why that decides no verdict.
std::string DescribeJobHere(const v1::Result& result);

// A sentence for each mode, with its speed, and its loss if it trained.
std::vector<std::string> DescribeRunsHere(const v1::Result& result);

// The model and the cluster that were predicted, with a step's compute and gradients.
std::string DescribePredictedCluster(const v1::Result& result);

// Which mode is faster, by how much, and with how many servers. The setting must have a verdict
// that is decided, as a prediction of both modes has.
std::string SummarizeVerdict(const Setting& setting);

}  // namespace gradsync::report

#endif  // GRADSYNC_REPORT_FIRST_ANSWER_WORDING_H_
