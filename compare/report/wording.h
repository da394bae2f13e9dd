#ifndef GRADSYNC_COMPARE_REPORT_WORDING_H_
#define GRADSYNC_COMPARE_REPORT_WORDING_H_

#include <string>
#include <string_view>
#include <vector>

#include "compare/report/result_view.h"
#include "proto/result.pb.h"

// A comparison in plain text, for a reader who has never seen gradsync's flags or run ids.

namespace gradsync::report {

// All verdicts in one sentence.
std::string Headline(const v1::Result& result);

// What a reader must know before trusting it: unfinished, failed or distorted runs, and unequal
// wires.
std::vector<std::string> Caveats(const v1::Result& result);

// The model or profile, and the batch.
std::string DescribeWork(const v1::Job& job);

// What a job has of these, each after a comma: the lab's hosts and racks; a straggler and jitter.
std::string DescribeLayout(const v1::Job& job);
std::string DescribeSlowdown(const v1::Job& job);

// A verdict's `fastest` or `cheapest`: "PS", "allreduce", "tie", "undecided".
std::string OutcomeName(std::string_view outcome);

// How much faster the winner is. Empty for a tie, or if the verdict is undecided.
std::string WinningMargin(const v1::Verdict& verdict);

// The sentences of the reason for the setting's verdict, if it has one, with names in place of ids.
std::vector<std::string> Reasons(const Setting& setting);

// "PS (2 servers)". Runs that differ only in workers and link have the same name.
std::string RunName(const v1::Run& run);

// "8 workers on 10 Gbit/s".
std::string SettingName(int workers, std::string_view link);
std::string LinkName(std::string_view link);

// Why a run has no figures.
std::string Absence(const v1::Run& run);

// Follows a figure that is distorted.
inline constexpr std::string_view kDagger = "†";

std::string Percent(double ratio);

// Empty for a run that has no target.
std::string TimeToAccuracy(const v1::Run& run);

// Of a million samples, to three digits or more, in the prices' currency. Empty without prices.
std::string SampleCost(const v1::Run& run);

// The efficiency's: "98.4–99.1%". Empty if it has none.
std::string Interval(const v1::Run& run);

// A run has the first if its batch size is known, and else the second.
std::string SampleRate(const v1::Run& run);
std::string StepRate(const v1::Run& run);

// A worker's payload in a step. For a graph, this and SampleRate are empty: see graph_wording.h.
std::string SentBytes(const v1::Run& run);

// The user's program or a profile, with its batch size if that is known.
std::string DescribeProgramOrProfile(const v1::Job& job);

// A sentence for each run that was repeated with full overlap.
std::vector<std::string> FullOverlapGains(const v1::Result& result);

}  // namespace gradsync::report

#endif  // GRADSYNC_COMPARE_REPORT_WORDING_H_
