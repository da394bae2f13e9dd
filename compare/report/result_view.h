#ifndef GRADSYNC_COMPARE_REPORT_RESULT_VIEW_H_
#define GRADSYNC_COMPARE_REPORT_RESULT_VIEW_H_

#include <string>
#include <vector>

#include "proto/result.pb.h"

// Ways into a result. What they return points into it.

namespace gradsync::report {

using Runs = std::vector<const v1::Run*>;

// The runs of one worker count and link.
struct Setting {
  Runs runs;                             // Never empty.
  const v1::Verdict* verdict = nullptr;  // Null until one of them has been launched.
};

std::vector<Setting> SettingsOf(const v1::Result& result);

// Each once, in the order of the runs. Outside the lab, the only one is empty.
std::vector<std::string> LinksOf(const v1::Result& result);

// Its runs were simulated.
bool IsPrediction(const v1::Result& result);

// Of a result that has a `first_answer`: its predicted runs and verdicts, as a prediction's result.
// This is a copy.
v1::Result PredictedPart(const v1::Result& result);

// The baseline first, if there is one, and those with full overlap last.
Runs AllRuns(const v1::Result& result);

// The first, then one for each further precision.
Runs Baselines(const v1::Result& result);

const v1::Run& BaselineOf(const v1::Result& result, const v1::Run& run);

bool HasFigures(const v1::Run& run);
bool IsDistorted(const v1::Run& run);

}  // namespace gradsync::report

#endif  // GRADSYNC_COMPARE_REPORT_RESULT_VIEW_H_
