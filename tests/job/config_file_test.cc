#include "job/config_file.h"

#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "job/make_request.h"
#include "tests/status_matchers.h"

namespace gradsync {
namespace {

absl::StatusOr<Request> Read(std::string_view bytes) {
  const CommandInfo& compare = kCommands[0];
  const std::string path = absl::StrCat(testing::TempDir(), getpid(), " my jób.YAML");
  std::ofstream(path, std::ios::binary) << bytes;
  const absl::StatusOr<std::vector<GivenFlag>> settings = ReadConfigFile(path, compare);
  std::remove(path.c_str());
  RETURN_IF_ERROR(settings.status());
  return MakeRequest(compare, {}, *settings);
}

std::string Utf16(std::u16string_view text) {
  return {reinterpret_cast<const char*>(text.data()), 2 * text.size()};
}

TEST(ConfigFile, GivesTheSameJobHoweverItWasSaved) {
  const Sweep clean = Read("mode: ps\nsteps: 64\ndeterministic: true\n").value().sweep;
  ASSERT_EQ(clean.base.steps, 64);
  const std::string saved[] = {
      "\uFEFFmode: ps\r\n\r\nsteps: 64\r\ndeterministic: true",
      Utf16(u"\uFEFF# é\r\nmode: ps\r\nsteps: 64\r\ndeterministic: true\r\n"),
      "---\nMode: PS  # or allreduce\nsteps: '64'\ndeterministic: On\nlr:\n---\n",
      "{\n\t\"mode\": [\"ps\"],\n\t\"steps\": 64.0,\n\t\"deterministic\": true,\n}",
  };
  for (const std::string& bytes : saved) {
    const absl::StatusOr<Request> request = Read(bytes);
    ASSERT_OK(request.status()) << bytes;
    EXPECT_EQ(request->sweep, clean);
  }
  EXPECT_OK(Read("# steps: 64\n").status());
}

TEST(ConfigFile, NamesTheLineOfWhatItWouldHaveToGuess) {
  const std::pair<std::string, std::string> cases[] = {
      {"lr: 1\n---\nlr: 2\n", ":3: starts a second document"},
      {"{\"lr\": 1}\n{\"steps\": 7}", ":2: starts a second document"},
      {"{\"lr\": 1},\n{\"steps\": 7}", ":1: has a comma outside any list"},
      {",", ":1: has a comma outside any list"},
      {"lr: 1\nsteps", ":2: steps has no colon and no value"},
      {" \n", ": is empty"},
      {"\nlr = 1", ":2: expected flag names"},
      {"workers: 1,024", ":1: workers: '024' has a leading zero"},
      {"steps: 1.000", ":1: steps: '1.000' is not a whole number"},
      {"out: ~/results", ":1: out: '~/results' starts with ~"},
      {"// mine\n{\n\"lr\": 1}", ":1: has a // comment"},
      {"```yaml\nlr: 1\n```", ":1: has a Markdown fence"},
      {"lr:\u00A01\nsteps: 3", ":1: has a no-break space"},
  };
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(Read(text).status(), FailsWith("jób.YAML" + cause)) << text;
  }
}

TEST(ConfigFile, LimitsAreEnforced) {
  EXPECT_OK(Read(std::string(64 << 10, '#')).status());
  EXPECT_THAT(Read(std::string((64 << 10) + 1, '#')).status(), FailsWith("64 KiB limit"));
  EXPECT_THAT(Read("lr: " + std::string(5000, '[') + std::string(5000, ']')).status(),
              FailsWith(":1: nests over 16 deep"));
  const std::string twos = absl::StrJoin(std::vector(1000, 2), ",");
  EXPECT_OK(Read("workers: " + twos).status());
  for (const std::string& list : {"2," + twos, "[2," + twos + "]", "[&n '" + twos + "', *n]"}) {
    EXPECT_THAT(Read("workers: " + list).status(), FailsWith("limit of 1000 values"));
  }
}

}  // namespace
}  // namespace gradsync
