#include "compare/report/graph_wording.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "compare/units.h"
#include "runtime/job_options.h"

namespace gradsync::report {

std::string NodeRate(const v1::Run& run) {
  return IsGraph(run.config()) ? absl::StrFormat("%.0f", run.samples_per_second()) : "";
}

std::string GraphAccuracy(const v1::Run& run) {
  if (!IsGraph(run.config()) || !run.has_test_accuracy()) return "";
  return absl::StrFormat("%.1f%%", 100 * run.test_accuracy());
}

std::string BoundaryBytes(const v1::Run& run) {
  return IsGraph(run.config()) ? FormatBytes(run.boundary_bytes_per_step()) : "";
}

std::string WeightBytes(const v1::Run& run) {
  return IsGraph(run.config()) ? FormatBytes(run.weight_bytes_per_step()) : "";
}

std::string DescribeGraphModel(const v1::Job& job) {
  return absl::StrFormat("%s (%s, %d hidden) on %s of %d nodes, %s partition", job.model(),
                         Plural(job.layers(), "layer"), job.hidden(),
                         job.data() == "synthetic" ? "a synthetic graph" : job.data(), job.nodes(),
                         job.partition() == "metis" ? "METIS's" : "a random");
}

std::vector<std::string> DescribePartitions(const v1::Result& result) {
  using Part = v1::Partition::Part;
  std::vector<std::string> sentences;
  std::set<int> described;
  for (const v1::Run& run : result.runs()) {
    const v1::Partition& partition = run.partition();
    if (partition.parts_size() < 2 || !described.insert(partition.parts_size()).second) continue;
    const auto [least, most] = std::ranges::minmax(partition.parts(), {}, &Part::boundary_nodes);
    sentences.push_back(absl::StrFormat(
        "%d parts cut %d of %d edges, and have boundaries of %d to %d nodes. The fullest hold "
        "%.2f times the mean of nodes, and %.2f times that of edges.",
        partition.parts_size(), partition.cut_edges(), partition.edges(), least.boundary_nodes(),
        most.boundary_nodes(), partition.node_balance(), partition.edge_balance()));
  }
  return sentences;
}

}  // namespace gradsync::report
