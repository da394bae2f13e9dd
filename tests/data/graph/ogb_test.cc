#include "data/graph/ogb.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "tests/data/graph/graph_folder.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using namespace std::string_view_literals;

class Ogb : public GraphFolder {
 protected:
  absl::StatusOr<Graph> Read(const std::string& below = "") const {
    ASSIGN_OR_RETURN(const OgbFiles files, FindOgbFiles(data / below));
    return ReadOgb(files);
  }

  // Leaves the folder as it was.
  absl::Status ErrorWith(const std::string& name, std::string_view text) const {
    std::error_code was_absent;
    fs::rename(data / name, folder / "kept", was_absent);
    Write(name, text);
    absl::Status status = Read().status();
    fs::remove(data / name);
    fs::rename(folder / "kept", data / name, was_absent);
    EXPECT_TRUE(absl::IsInvalidArgument(status));
    return status;
  }
};

TEST_F(Ogb, EveryDialectGivesTheSameFeatures) {
  for (const std::string_view text : {
           "0.5,1\n2,3\n4,5\n6,-7e-1",
           "\xEF\xBB\xBF"
           "0.5,1\r\n2,3\r\n\r\n4,5\r\n6,-0.7\r\n\r\n",
           "\xEF\xBB\xBF"
           "first,second\n0.5,1\n2,3\n4,5\n6,-0.7\n",
           "\n \nfirst;second\n0,5;1\n;\n2;3\n4;5\n6;-0,7\n",
           "a,b,\n0.5,1,\n2,3,\n4,5,\n6,-0.7,\n",
           "f 0\tf 1\n0.5\t1\n2\t3\n4\t5\n6\t-0.7\n",
           "\"a\",\"b\"\r\"0.5\",\"1\"\r 2 , +3\r4,5\r6,-.7\r",
       }) {
    Write("raw/node-feat.csv", text);
    const absl::StatusOr<Graph> graph = Read();
    ASSERT_OK(graph.status()) << text;
    EXPECT_THAT(graph->inputs, ElementsAre(0.5, 1, 2, 3, 4, 5, 6, -0.7F)) << text;
  }
}

TEST_F(Ogb, EdgesJoinBothWaysOnceAndSelfLoopsGo) {
  fs::remove(data / "raw/edge.csv");
  Write("raw/edge.csv.gz", "from,to\n2,1\n0,1\n1,0\n0,1\n3,3\n1.0,2e0\n");
  const Graph graph = Read().value();
  EXPECT_THAT(graph.neighbours.offsets, ElementsAre(0, 1, 3, 4, 4));
  EXPECT_THAT(graph.neighbours.columns, ElementsAre(1, 0, 2, 1));
}

TEST_F(Ogb, EdgeListsMayHaveSpacesAndComments) {
  for (const std::string_view text : {
           "1 0\n1 2\n",
           "  1   0 \n  1   2\n",
           "from to\n0 1\n1 2\n",
           "A small graph\n1,0\n1,2\n",
           "# Undirected graph, 4 nodes\n# FromNodeId\tToNodeId\n1\t0\n # more\n1\t2\n",
           "0 1 {}\n1 2 {}\n",
           ",0,1\n0,0,1\n1,1,2\n",
           "node,neighbour\n0,1\n1,2\n",
       }) {
    Write("raw/edge.csv", text);
    const absl::StatusOr<Graph> graph = Read();
    ASSERT_OK(graph.status()) << text;
    EXPECT_THAT(graph->neighbours.columns, ElementsAre(1, 0, 2, 1)) << text;
  }
}

TEST_F(Ogb, AColumnOfIdsIsNeitherAFeatureNorAClass) {
  Write("raw/node-label.csv", "ID,label\n0,0\n1,1\n2,2\n3,1\n");
  for (const std::string_view header :
       {"node_id,a,b", "Node ID,a,b", ",a,b", "Unnamed: 0,a,b", ",0,1", "id,0,1"}) {
    Write("raw/node-feat.csv", absl::StrCat(header, "\n0,0.5,1\n1,2,3\n2,4,5\n3.0,6,-0.7\n"));
    const absl::StatusOr<Graph> graph = Read();
    ASSERT_OK(graph.status()) << header;
    EXPECT_THAT(graph->inputs, ElementsAre(0.5, 1, 2, 3, 4, 5, 6, -0.7F)) << header;
    EXPECT_THAT(graph->labels, ElementsAre(0, 1, 2, 1));
  }
  Write("raw/node-feat.csv", ",a,node\n0,5,0\n1,5,1\n2,7,2\n3,8,3\n");
  EXPECT_THAT(Read().value().inputs, ElementsAre(5, 5, 7, 8));
}

TEST_F(Ogb, IdsWithGapsAreRefusedUnlessAHeaderCallsThemAFeature) {
  std::string features;
  std::string labels;
  for (int node = 0; node < 100; ++node) {
    absl::StrAppend(&features, 31336 + 7 * node, ",0.5\n");
    absl::StrAppend(&labels, node % 2, "\n");
  }
  Write("raw/node-label.csv", labels);
  for (const std::string header : {"", "paper_id,a\n"})
    EXPECT_THAT(ErrorWith("raw/node-feat.csv", header + features),
                FailsWith("column 1 looks like"));
  Write("raw/node-feat.csv", "population,a\n" + features);
  EXPECT_EQ(Read().value().features, 2);
}

TEST_F(Ogb, IdsThatAFloatCannotTellApartAreRefusedToo) {
  EXPECT_THAT(
      ErrorWith("raw/node-feat.csv", "900000001,5\n900000002,5\n900000003,5\n900000004,5\n"),
      FailsWith("column 1 looks like"));
  Write("raw/node-feat.csv", "900000001,5\n900000002,5\n900000002,5\n900000004,5\n");
  EXPECT_EQ(Read().value().features, 2);
}

TEST_F(Ogb, PandasHeadersAreNeitherNodesNorEdges) {
  Write("raw/edge.csv", "0,1\n1,2\n2,3\n2,1\n3,2\n");
  Write("raw/node-label.csv", "0\n1\n0\n2\n1\n");
  Write("split/a/train.csv", "0\n1\n0\n");
  Write("split/a/valid.csv", "0\n2\n");
  Write("split/a/test.csv", "0\n3\n");
  for (const std::string_view features :
       {"0\n5\n5\n7\n8\n", "0,1\n5,1\n5,1\n7,1\n8,1\n", "0,1,2\n5,1,1\n5,1,1\n7,1,1\n8,1,1\n",
        "a,b\n5,1\n5,1\n7,1\n8,1\n"}) {
    Write("raw/node-feat.csv", features);
    for (const bool has_counts : {true, false}) {
      SCOPED_TRACE(absl::StrCat(features, has_counts));
      Write("raw/num-node-list.csv", has_counts ? "0\n4\n" : "");
      Write("raw/num-edge-list.csv", has_counts ? "0\n2\n" : "");
      const absl::StatusOr<Graph> graph = Read();
      if (!has_counts && (features.starts_with("0\n") || features.starts_with("0,1\n"))) {
        EXPECT_THAT(graph.status(), FailsWith("node-feat.csv: its first line may be data"));
        continue;
      }
      ASSERT_OK(graph.status());
      EXPECT_EQ(graph->inputs[0], 5);
      EXPECT_THAT(graph->labels, ElementsAre(1, 0, 2, 1));
      EXPECT_THAT(graph->roles, ElementsAre(kTraining, kTraining, kValidation, kTest));
      EXPECT_THAT(graph->neighbours.columns, ElementsAre(2, 1, 3, 2));
    }
  }
}

TEST_F(Ogb, ACountOrEdgesThatGoBothWaysTellAHeaderFromTheFirstEdge) {
  Write("raw/edge.csv", "0,1\n1,2\n2,1\n2,3\n3,2\n");
  EXPECT_THAT(Read().value().neighbours.columns, ElementsAre(2, 1, 3, 2));
  Write("raw/edge.csv", "0,1\n1,0\n1,2\n2,1\n2,3\n3,2\n");
  EXPECT_THAT(Read().value().neighbours.columns, ElementsAre(1, 0, 2, 1, 3, 2));
  Write("raw/edge.csv", "0,1\n1,2\n");
  Write("raw/num-edge-list.csv", "2\n");
  EXPECT_THAT(Read().value().neighbours.columns, ElementsAre(1, 0, 2, 1));
  for (const std::string_view text :
       {"0,1\n1,2\n2,3\n", "0,1\n1,2\n2,1\n2,3\n3,2\n", "Edges\n0,1\n1,2\n2,3\n"}) {
    Write("raw/edge.csv", text);
    EXPECT_THAT(Read().value().neighbours.columns, ElementsAre(2, 1, 3, 2)) << text;
  }
}

TEST_F(Ogb, DataThatStartsAsPandasHeadersDoStaysData) {
  Write("raw/node-feat.csv", "0,1\n1,0\n0,1\n1,0\n");
  const Graph graph = Read().value();
  EXPECT_THAT(graph.inputs, ElementsAre(0, 1, 1, 0, 0, 1, 1, 0));
  EXPECT_THAT(graph.roles, ElementsAre(kTraining, kTraining, kValidation, kTest));
  EXPECT_THAT(graph.neighbours.columns, ElementsAre(1, 0, 2, 1));
  Write("split/a/valid.csv", "0\n1\n");
  EXPECT_EQ(Read().value().roles[0], kTraining | kValidation);
}

TEST_F(Ogb, AFirstLineThatMayBeAHeaderOfPandasIsRefusedAmongFilesWithoutHeaders) {
  Write("raw/edge.csv", "1,2\n");
  EXPECT_THAT(ErrorWith("split/a/test.csv", "0\n3\n"),
              FailsWith("test.csv: its first line may be data, or a header"));
  Write("raw/node-label.csv", "0\n0\n1\n2\n1\n");
  EXPECT_THAT(Read().status(), FailsWith("node-label.csv: has 5 rows"));
  EXPECT_THAT(ErrorWith("raw/node-feat.csv", "0,1\n5,1\n5,1\n7,1\n8,1\n"),
              FailsWith("node-feat.csv: its first line may be data, or a header"));
}

TEST_F(Ogb, AFirstLineOfNumbersIsRefusedIfEveryOtherFileHasAHeader) {
  Write("raw/node-feat.csv", "a,b\n5,1\n5,1\n7,1\n8,1\n");
  Write("raw/node-label.csv", "class\n0\n1\n2\n1\n");
  Write("split/a/train.csv", "node\n0\n1\n");
  Write("split/a/valid.csv", "node\n2\n");
  Write("split/a/test.csv", "node\n3\n");
  EXPECT_THAT(ErrorWith("raw/edge.csv", "0,1\n1,2\n"),
              FailsWith("edge.csv: its first line may be data, or a header"));
  // The line makes no difference if the edge is listed again.
  Write("raw/edge.csv", "0,1\n1,0\n1,2\n");
  EXPECT_THAT(Read().value().neighbours.columns, ElementsAre(1, 0, 2, 1));
  EXPECT_THAT(ErrorWith("split/a/train.csv", "0\n1\n"),
              FailsWith("train.csv: its first line may be data, or a header"));
}

TEST_F(Ogb, AFirstEdgeThatMayBePandasHeaderIsRefusedWithAWayOut) {
  for (const std::string_view text :
       {"0,1\n1,2\n", "0 1\n1 2\n", "0;1\r\n0;2\r\n1;2\r\n", "# edges\n0,1\n1,2\n",
        "Edges\n0,1\n1,2\n", "Edges,\n0,1\n1,2\n"}) {
    EXPECT_THAT(ErrorWith("raw/edge.csv", text),
                testing::AllOf(FailsWith("edge.csv: its first line may be data, or a header"),
                               FailsWith("'from,to', above it if it is data, or in its place")))
        << text;
  }
  Write("raw/edge.csv", "from,to\n0,1\n1,2\n");
  EXPECT_THAT(Read().value().neighbours.columns, ElementsAre(1, 0, 2, 1));
  Write("raw/edge.csv", "from,to\n1,2\n");
  EXPECT_THAT(Read().value().neighbours.columns, ElementsAre(2, 1));

  // That the other files have pandas' header says nothing of an edge list from elsewhere.
  Write("raw/node-feat.csv", "0,1,2\n5,1,1\n5,1,1\n7,1,1\n8,1,1\n");
  Write("raw/node-label.csv", "0\n1\n0\n2\n1\n");
  Write("split/a/train.csv", "0\n0\n1\n");
  Write("split/a/valid.csv", "0\n2\n");
  Write("split/a/test.csv", "0\n3\n");
  ASSERT_OK(Read().status());
  EXPECT_THAT(ErrorWith("raw/edge.csv", "0,1\n1,2\n"), FailsWith("edge.csv: its first line may"));
}

TEST_F(Ogb, SplitsThatAllStartWithZeroAreRefusedIfNoneListsItFurtherDown) {
  Write("raw/node-label.csv", "class\n0\n1\n2\n1\n");
  Write("split/a/valid.csv", "0\n2\n");
  EXPECT_THAT(ErrorWith("split/a/test.csv", "0\n3\n"), FailsWith("its first line may be data"));
}

TEST_F(Ogb, AShuffledSplitThatStartsWithZeroIsRefusedUnlessNoNodeIsLeftOut) {
  fs::remove(data / "split/a/valid.csv");
  EXPECT_THAT(ErrorWith("split/a/train.csv", "0\n3\n1\n"),
              FailsWith("train.csv: its first line may be data, or a header"));
  Write("split/a/train.csv", "0\n2\n1\n");
  EXPECT_THAT(Read().value().roles, ElementsAre(kTraining, kTraining, kTraining, kTest));
}

TEST_F(Ogb, OnlyANameIsASplitsHeader) {
  for (const std::string header : {"node_id", "Train nodes", "\"idx\"", "# ids"}) {
    Write("split/a/train.csv", header + "\n1\n");
    EXPECT_THAT(Read().value().roles, ElementsAre(0, kTraining, kValidation, kTest)) << header;
  }
  for (const std::string cell : {"O", "l2", "oops", "N/A", "#N/A", "None", "?"}) {
    for (const std::string file : {"split/a/train.csv", "raw/node-label.csv"}) {
      EXPECT_THAT(ErrorWith(file, cell + "\n1\n2\n1\n"),
                  FailsWith(absl::StrCat(file, ": line 1: '", cell, "' is ")));
    }
  }
}

TEST_F(Ogb, AnUnlabelledNodeHasNoRole) {
  for (const std::string missing : {"-1", "nan", "NaN", "\"\""}) {
    Write("raw/node-label.csv", absl::StrCat(missing, "\n1.0\n2\n", missing));
    const Graph graph = Read().value();
    EXPECT_THAT(graph.labels, ElementsAre(-1, 1, 2, -1));
    EXPECT_THAT(graph.roles, ElementsAre(0, kTraining, kValidation, 0));
    EXPECT_EQ(graph.classes, 3);
  }
}

TEST_F(Ogb, LinesAreCountedAcrossBlocksWhereverALineEndFalls) {
  constexpr int kRows = 300'000;
  for (int padding = 0; padding < 5; ++padding) {
    std::string text(padding, ' ');
    for (int row = 0; row < kRows; ++row) text += "0,1\r\n";
    EXPECT_THAT(ErrorWith("raw/edge.csv", text + "0,9"),
                FailsWith(absl::StrCat("line ", kRows + 1, ": node 9")));
  }
}

TEST_F(Ogb, AFaultIsNamedWithItsFileAndLine) {
  const auto expect = [&](const std::string& name, std::string_view text, const char* message) {
    EXPECT_THAT(ErrorWith(name, text), FailsWith(absl::StrCat(name, ": ", message)));
  };
  expect("raw/edge.csv", "a,b\n0,1\n\n1,4\n", "line 4: node 4 is out of range: ids go from 0 to 3");
  expect("raw/edge.csv", "-1,0\n", "line 1: node -1 is out of range");
  expect("raw/edge.csv", "0,1\n2\n", "line 2: has 1 field, but the lines before it have 2");
  expect("raw/edge.csv", "1,2,3\n", "line 1: has 3 fields, but an edge is two ids");
  expect("raw/edge.csv", "0,l\n1,2\n", "line 1: 'l' is not a node's id");
  expect("raw/edge.csv", "0,1.5\n", "line 1: '1.5' is not a node's id");
  expect("raw/edge.csv", "0\0,\0"sv, "has zero bytes");
  expect("raw/node-feat.csv", "1,2\n3,4\n5,6,7\n8,9\n", "line 3: has 3 fields");
  expect("raw/node-feat.csv", "1,2\n3,\n", "line 2: '' is not a finite number");
  expect("raw/node-feat.csv", "1,\n3,4\n", "line 2: has a last field, which the first row lacks");
  expect("raw/node-feat.csv", "1,2\n3,1e39\n", "line 2: '1e39' is not a finite number");
  expect("raw/node-feat.csv", "a,b,c\n1,2\n1,2,3\n", "line 2: has 2 fields");
  expect("raw/node-feat.csv", ",a\n1,2\n", "line 2: the index in the first column should be 0");
  expect("raw/node-feat.csv", "id,a\n0,2\n2,2\n1,2\n3,2\n", "line 3: the column id should be 1");
  expect("raw/node-feat.csv", "0,5\n1,5\n2,5\n3,5\n", "column 1 looks like the nodes' ids");
  expect("raw/node-feat.csv", "a,b\n5,4\n5,2\n5,1\n5,3\n", "column 2 looks like the nodes' ids");
  for (const std::string_view text : {"", "from,to\n", "# none\n", "2,2\n"})
    expect("raw/edge.csv", text, "has no edge between two nodes");
  expect("raw/edge.csv", "NA,NA\n1,2\n", "line 1: 'NA' is not a node's id");
  expect("raw/edge.csv", "O 1\n1 2\n", "line 1: 'O' is not a node's id");
  expect("raw/num-edge-list.csv", "two\n", "line 1: 'two' is not a count");
  expect("split/a/valid.csv", "", "lists no node");
  expect("split/a/test.csv", "3\n#REF!\n", "line 2: '#REF!' is not a node's id");
  expect("split/a/test.csv", "2 3\n", "line 1: has 2 fields, but a split has one id");
  expect("split/a/train.csv", "0\n1\n1\n0\n0\n", "is a mask of 0 and 1");
  expect("split/a/train.csv", "1\n1\n0\n0\n", "is a mask of 0 and 1");
  expect("raw/node-feat.csv", "", "has no rows");
  expect("raw/node-label.csv", "0\n1\n\n1\n", "has 3 rows, but");
  expect("raw/node-label.csv", "0,1\n", "line 1: has 2 fields, but a node has one class");
  expect("raw/node-label.csv", "0\ncat\n", "line 2: 'cat' is not a class");
  expect("raw/node-label.csv", "5\n5\n-1\n5\n", "has fewer than two classes");
  expect("raw/num-node-list.csv", "4\n7\n", "line 2: counts a second graph");
  expect("split/a/test.csv", "3\n40\n", "line 2: node 40 is out of range");
  expect("split/a/train.csv", "", "names no node that has a label");
  EXPECT_THAT(ErrorWith("raw/num-node-list.csv", "3"), FailsWith("node-feat.csv: has 4 rows"));
  EXPECT_THAT(ErrorWith("raw/num-edge-list.csv", "3"), FailsWith("edge.csv: has 2 rows"));
}

TEST_F(Ogb, ATruncatedArchiveIsRefused) {
  fs::remove(data / "raw/edge.csv");
  Write("raw/edge.csv.gz", "0,1\n1,2\n");
  fs::resize_file(data / "raw/edge.csv.gz", fs::file_size(data / "raw/edge.csv.gz") - 6);
  EXPECT_THAT(Read().status(), FailsWith("edge.csv.gz: is truncated"));
}

TEST_F(Ogb, OneOfSeveralSplitsMustBeNamed) {
  Write("elsewhere/train.csv", "3\n");
  fs::create_directory_symlink(data / "elsewhere", data / "split/b");
  EXPECT_THAT(Read().status(), FailsWith("has several splits (a, b)"));
  EXPECT_THAT(Read("split/b/").value().roles, ElementsAre(0, 0, 0, kTraining));
  EXPECT_THAT(Read("raw").status(), FailsWith("has no folder raw"));
}

}  // namespace
}  // namespace gradsync
