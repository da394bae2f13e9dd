#include "base/rate.h"

#include <map>

#include "tests/status_matchers.h"

namespace gradsync {
namespace {

TEST(Rate, IsReadAsPeopleWriteIt) {
  const std::map<std::string, std::string> spellings = {{"10gbit", "10gbit"},
                                                        {"10G", "10gbit"},
                                                        {"10GBIT", "10gbit"},
                                                        {"10GbE", "10gbit"},
                                                        {"1GigE", "1gbit"},
                                                        {"2.5 Gb/s", "2.5gbit"},
                                                        {"25 Gbps", "25gbit"},
                                                        {"100MB/s", "800mbit"},
                                                        {"100mb/s", "100mbit"},
                                                        {"1.25 GBps", "10gbit"},
                                                        {"1000mbit", "1gbit"},
                                                        {"1 MiB/s", "8.388608mbit"},
                                                        {"1 gbyte/sec", "8gbit"},
                                                        {"1Tbit/s", "1000gbit"},
                                                        {"10 gigabit", "10gbit"},
                                                        {"100 Megabytes per second", "800mbit"},
                                                        {"25\u00A0Gbit/second", "25gbit"}};
  for (const auto& [written, canonical] : spellings) {
    const absl::StatusOr<Rate> rate = ParseRate(written);
    ASSERT_OK(rate.status()) << written;
    EXPECT_EQ(FormatRate(*rate), canonical);
    EXPECT_DOUBLE_EQ(ParseRate(canonical)->bits_per_second, rate->bits_per_second);
  }
}

TEST(Rate, WhatIsAmbiguousIsRefused) {
  EXPECT_THAT(ParseRate("10").status(), FailsWith("did you mean 10gbit or 10mbit"));
  EXPECT_THAT(ParseRate("10GBPS").status(), FailsWith("bits or bytes"));
  EXPECT_THAT(ParseRate("1kbit").status(), FailsWith("not from 1mbit"));
  for (const char* text : {"", "fast", "-1G", "10 furlongs", "1.2.3G"}) {
    EXPECT_THAT(ParseRate(text).status(), FailsWith("is not a rate")) << text;
  }
}

}  // namespace

}  // namespace gradsync
