#include <fstream>
#include <string>
#include <utility>

#include "job/setting_values.h"
#include "job/values.h"
#include "tests/cli/cli_fixture.h"
#include "tests/status_matchers.h"

namespace gradsync {
namespace {

class Units : public CliTest {};

std::string Spelling(const ValueType& type, const std::string& text) {
  return FormatValue(type.read(text, {}).value_or(std::string()));
}

TEST_F(Units, TimesAreReadAsPeopleWriteThem) {
  const std::pair<std::string, std::string> cases[] = {
      {"15min", "15m"},      {"30 s", "30s"},        {"30\u00A0s", "30s"},  {"2 Minutes", "2m"},
      {"45 secs", "45s"},    {"1.5 hours", "1h30m"}, {"1h 30min", "1h30m"}, {"1m30s", "1m30s"},
      {"2 hrs", "2h"},       {"1 day", "24h"},       {"250 msec", "250ms"}, {"25 \u00B5s", "25us"},
      {"25\u03BCs", "25us"}, {"0.1 s", "100ms"}};
  const ValueType time = Duration(absl::ZeroDuration());
  for (const auto& [written, plain] : cases) {
    EXPECT_EQ(Spelling(time, plain), plain);
    EXPECT_EQ(Spelling(time, written), plain) << written;
    EXPECT_EQ(Spelling(CountOrDuration(100), written), plain) << written;
  }
  EXPECT_EQ(time.read(std::string("15min"), {}).value(), Value(absl::Seconds(900)));
  EXPECT_EQ(time.read(std::string("0"), {}).value(), Value(absl::ZeroDuration()));
}

TEST_F(Units, AnUnclearTimeIsRefused) {
  for (const char* text : {"1 5s", "1,5 s", "1m30", "1:30", "min", "-5s", "2 months", "inf", "1mss",
                           "1.2.3s", "99999999999999999999 days"}) {
    EXPECT_THAT(Duration(absl::ZeroDuration()).read(std::string(text), {}).status(),
                FailsWith("is not a time"))
        << text;
    EXPECT_THAT(CountOrDuration(100).read(std::string(text), {}).status(), FailsWith("nor a time"))
        << text;
  }
}

TEST_F(Units, SizesAreReadAsPeopleWriteThem) {
  const std::pair<std::string, std::string> cases[] = {
      {"4096 bytes", "4096"},   {"64Ki", "65536"},          {"1 Mi", "1048576"},
      {"64\u00A0KiB", "65536"}, {"2 megabytes", "2000000"}, {"1 GByte", "1000000000"},
      {"1TiB", "1099511627776"}};
  for (const auto& [written, bytes] : cases)
    EXPECT_EQ(Spelling(TensorSize(), written), bytes) << written;
  for (const char* text : {"4 096", "1 megabit", "4k4", "KiB"})
    EXPECT_THAT(TensorSize().read(std::string(text), {}).status(), FailsWith("is not a size"))
        << text;
}

TEST_F(Units, AUnitMayBeAWordOfItsOwn) {
  const Job job = LaunchedJob("bench --timeout 30 s --link 10 Gbit/s --sizes 4 KiB --workers 2");
  EXPECT_EQ(job.communication.timeout, absl::Seconds(30));
  EXPECT_EQ(TextOf(job, "link"), "10gbit");
  EXPECT_THAT(std::get<Bench>(job.workload).sizes, testing::ElementsAre(4096));
  std::ofstream("job.yaml") << "timeout: 30 s\n";
  EXPECT_EQ(LaunchedJob("bench --config job.yaml").communication.timeout, absl::Seconds(30));
  ExpectRefusal("bench --timeout 30s soon", "unexpected argument 'soon'");
}

}  // namespace
}  // namespace gradsync
