#ifndef GRADSYNC_TESTS_DATA_GRAPH_GRAPH_FOLDER_H_
#define GRADSYNC_TESTS_DATA_GRAPH_GRAPH_FOLDER_H_

#include <zlib.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include "tests/status_matchers.h"

namespace gradsync {

// Holds a graph of 4 nodes in `data`, and a cache beside it.
class GraphFolder : public testing::Test {
 protected:
  GraphFolder() {
    std::string pattern = testing::TempDir() + "gradsync-graph-XXXXXX";
    folder = mkdtemp(pattern.data());
    data = folder / "data";
    setenv("GRADSYNC_CACHE", (folder / "cache").c_str(), /*replace=*/1);
    Write("raw/edge.csv", "1,2\n0,1\n");
    Write("raw/node-feat.csv", "0.5,1\n2,3\n4,5\n6,-7e-1\n");
    Write("raw/node-label.csv", "0\n1\n2\n1\n");
    Write("split/a/train.csv", "0\n1\n");
    Write("split/a/valid.csv", "2\n");
    Write("split/a/test.csv", "3\n");
  }

  ~GraphFolder() override { std::filesystem::remove_all(folder); }

  // Gzipped, if the name says so.
  void Write(const std::string& name, std::string_view text) const {
    std::filesystem::create_directories((data / name).parent_path());
    gzFile file = gzopen((data / name).c_str(), name.ends_with(".gz") ? "wb" : "wbT");
    gzfwrite(std::string(text).c_str(), 1, text.size(), file);
    gzclose(file);
  }

  std::filesystem::path folder;
  std::filesystem::path data;
};

}  // namespace gradsync

#endif  // GRADSYNC_TESTS_DATA_GRAPH_GRAPH_FOLDER_H_
