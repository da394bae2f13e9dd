#ifndef GRADSYNC_COMPARE_REPORT_GRAPH_WORDING_H_
#define GRADSYNC_COMPARE_REPORT_GRAPH_WORDING_H_

#include <string>
#include <vector>

#include "proto/result.pb.h"

namespace gradsync::report {

// Empty unless the run is of a graph.
std::string NodeRate(const v1::Run& run);
std::string GraphAccuracy(const v1::Run& run);
std::string BoundaryBytes(const v1::Run& run);
std::string WeightBytes(const v1::Run& run);

// The model, the graph and the kind of partition.
std::string DescribeGraphModel(const v1::Job& job);

// A sentence on the boundaries and the balance, for each number of parts above 1.
std::vector<std::string> DescribePartitions(const v1::Result& result);

}  // namespace gradsync::report

#endif  // GRADSYNC_COMPARE_REPORT_GRAPH_WORDING_H_
