#include "compare/report/result_view.h"

#include <algorithm>

#include "compare/warnings.h"

namespace gradsync::report {

std::vector<Setting> SettingsOf(const v1::Result& result) {
  std::vector<Setting> settings;
  for (const v1::Run& run : result.runs()) {
    const auto is_alike = [&](const auto& other) {
      return other.workers() == run.workers() && other.link() == run.link();
    };
    auto setting =
        std::ranges::find_if(settings, [&](const Setting& s) { return is_alike(*s.runs[0]); });
    if (setting == settings.end()) {
      setting = settings.emplace(settings.end());
      const auto verdict = std::ranges::find_if(result.verdicts(), is_alike);
      if (verdict != result.verdicts().end()) setting->verdict = &*verdict;
    }
    setting->runs.push_back(&run);
  }
  return settings;
}

std::vector<std::string> LinksOf(const v1::Result& result) {
  std::vector<std::string> links;
  for (const v1::Run& run : result.runs()) {
    if (std::ranges::count(links, run.link()) == 0) links.push_back(run.link());
  }
  return links;
}

bool IsPrediction(const v1::Result& result) { return result.command() == "predict"; }

v1::Result PredictedPart(const v1::Result& result) {
  v1::Result part = result;
  part.set_command("predict");
  *part.mutable_baseline() = result.first_answer().baseline();
  part.clear_first_answer();
  part.clear_runs();
  for (const v1::Run& run : result.runs()) {
    if (run.source() == "predicted") *part.add_runs() = run;
  }
  return part;
}

Runs Baselines(const v1::Result& result) {
  Runs runs;
  if (result.has_baseline()) runs.push_back(&result.baseline());
  for (const v1::Run& run : result.other_baselines()) runs.push_back(&run);
  return runs;
}

const v1::Run& BaselineOf(const v1::Result& result, const v1::Run& run) {
  for (const v1::Run& other : result.other_baselines()) {
    if (other.config().precision() == run.config().precision()) return other;
  }
  return result.baseline();
}

Runs AllRuns(const v1::Result& result) {
  Runs runs = Baselines(result);
  for (const v1::Run& run : result.runs()) runs.push_back(&run);
  for (const v1::Run& run : result.with_full_overlap()) runs.push_back(&run);
  return runs;
}

bool HasFigures(const v1::Run& run) { return run.status() == "ok"; }

bool IsDistorted(const v1::Run& run) { return FindDistortion(run) != nullptr; }

}  // namespace gradsync::report
