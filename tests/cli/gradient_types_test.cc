#include <fstream>
#include <string>

#include "absl/strings/str_cat.h"
#include "tests/cli/cli_fixture.h"

namespace gradsync {
namespace {

using GradientTypesTest = CliTest;

// In a ring of two, each worker sends as many bytes as its gradients have on the wire.
TEST_F(GradientTypesTest, APredictionCompressesOnlyWhatHasMoreThan16Bits) {
  struct Case {
    const char* types;
    int64_t plain_bytes;
  };
  for (const auto& [types, plain_bytes] :
       {Case{R"("bfloat16", "bfloat16")", 2'000'000}, Case{R"("float16", "float32")", 3'000'000},
        Case{R"("float32", "float32")", 4'000'000}, Case{R"("float64", "float64")", 8'000'000}}) {
    SCOPED_TRACE(types);
    std::ofstream("profile.json") << absl::StrCat(
        R"({"format": 1, "layers": [{"name": "fc", "forward_ms": 1, "backward_ms": 2, )",
        R"("elements": [500000, 500000], "gradient_types": [)", types, "]}]}");
    ASSERT_EQ(
        Command("predict --profile profile.json --mode allreduce --algorithm ring --workers 2 "
                "--link 1gbit --compression none,fp16 --json"),
        0)
        << err.str();
    const v1::Result result = Document(out.str());
    const v1::Run& plain = result.runs(0);
    const v1::Run& compressed = result.runs(1);
    EXPECT_EQ(plain.bytes_sent_per_step(), plain_bytes);
    EXPECT_EQ(plain.busiest_link_bytes(), plain_bytes);
    EXPECT_EQ(compressed.gradient_bytes(), plain_bytes);
    EXPECT_EQ(compressed.bytes_sent_per_step(), 2'000'000);
    EXPECT_EQ(compressed.busiest_link_bytes(), 2'000'000);
    EXPECT_EQ(compressed.compression(), plain_bytes > 2'000'000 ? "fp16" : "none");
  }
}

}  // namespace

}  // namespace gradsync
