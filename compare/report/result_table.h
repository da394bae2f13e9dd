#ifndef GRADSYNC_COMPARE_REPORT_RESULT_TABLE_H_
#define GRADSYNC_COMPARE_REPORT_RESULT_TABLE_H_

#include <string>
#include <vector>

#include "proto/result.pb.h"

namespace gradsync::report {

// A comparison's figures, as plain text.
struct Table {
  struct Row {
    std::string name;
    std::string id;
    std::string absence;             // Why there are no cells, if so.
    std::vector<std::string> cells;  // One for each title.
    bool distorted = false;
  };
  struct Group {
    std::string name;
    std::vector<Row> rows;
  };

  std::vector<std::string> titles;  // Without the columns that would be empty.
  std::vector<Group> groups;        // The baseline, then each setting.
};

Table MakeTable(const v1::Result& result);

}  // namespace gradsync::report

#endif  // GRADSYNC_COMPARE_REPORT_RESULT_TABLE_H_
