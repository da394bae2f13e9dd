#include "report/chart_parts.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace gradsync::report {
namespace {

// As in page.css. It shares no factor with the number of shapes, so 42 styles differ.
constexpr int kColours = 7;

constexpr std::array kShapes = {
    "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0z",  // Circle.
    "M-4-4h8v8h-8z",                                 // Square.
    "M0-5.5L5 4H-5z",                                // Triangle.
    "M0-5.5L5.5 0L0 5.5L-5.5 0z",                    // Diamond.
    "M0 5.5L5-4H-5z",                                // Triangle on its tip.
    "M-2-5h4v3h3v4h-3v3h-4v-3h-3v-4h3z",             // Cross.
};

}  // namespace

std::string EscapeHtml(std::string_view text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

double AxisEnd(const std::vector<Estimate>& estimates, double ideal) {
  double figures = ideal;
  double intervals = 0;
  for (const Estimate& estimate : estimates) {
    figures = std::max({figures, estimate.value, estimate.bound});
    intervals = std::max(intervals, estimate.high);
  }
  return std::clamp(intervals, figures, 1.2 * figures);
}

std::string StyleClass(int style) { return absl::StrCat("s", style % kColours); }

std::string Marker(int style, bool hollow) {
  return absl::StrFormat(R"(<path class="marker%s" d="%s"/>)", hollow ? " hollow" : "",
                         kShapes[style % kShapes.size()]);
}

std::string LegendKey(std::string_view picture, std::string_view text) {
  return absl::StrFormat(R"(<li><svg viewBox="-12 -7 24 14" aria-hidden="true">%s</svg>%s</li>)",
                         picture, EscapeHtml(text));
}

std::string Legend(std::string_view keys) {
  return absl::StrCat(R"(<ul class="legend">)", keys, "</ul>\n");
}

}  // namespace gradsync::report
