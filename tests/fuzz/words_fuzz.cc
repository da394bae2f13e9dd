// The values of flags, addresses, and what Slurm says of its nodes. The input is their text.

#include <cmath>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/address.h"
#include "base/interfaces.h"
#include "base/rate.h"
#include "cluster/slurm.h"
#include "job/settings.h"
#include "job/values.h"
#include "tests/fuzz/fuzz.h"

namespace gradsync::words_fuzz {
namespace {

// Every flag reads its own spelling of a value as that value.
void FuzzValues(std::string_view text) {
  const std::filesystem::path base = "/nonexistent";
  for (const Setting& setting : Settings().settings) {
    const absl::StatusOr<Value> value = setting.type.read(std::string(text), base);
    if (Accepted(value.status(), ""))
      Require(setting.type.read(FormatValue(*value), base) == value);
  }
}

void FuzzRate(std::string_view text) {
  const absl::StatusOr<Rate> rate = ParseRate(text);
  if (!Accepted(rate.status(), "")) return;
  Require(rate->bits_per_second >= kSlowestRate);
  const Rate again = ParseRate(FormatRate(*rate)).value();
  Require(std::abs(again.bits_per_second / rate->bits_per_second - 1) < 1e-9);
}

void FuzzAddress(std::string_view text) {
  const absl::StatusOr<Address> address = ParseAddress(text);
  if (!Accepted(address.status(), text)) return;

  const absl::StatusOr<Address> again = ParseAddress(address->ToString());
  Require(again.ok() && again->host == address->host && again->port == address->port);
}

void FuzzInterface(std::string_view text) {
  const bool is_choice = IsInterfaceChoice(text);
  if (text.empty() || text.starts_with('-')) Require(!is_choice);
}

// The tasks on the first line, and then the nodes.
void FuzzNodes(std::string_view text) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits('\n', 1));
  const absl::StatusOr<std::vector<Host>> nodes = ParseNodes(parts.second, parts.first);
  if (!Accepted(nodes.status(), "")) return;
  Require(!nodes->empty());
  for (const Host& node : *nodes) Require(IsSafeHostName(node.name) && node.slots >= 1);
}

}  // namespace

void Fuzz(Input input) {
  const std::string_view text = input.Rest();
  for (const auto fuzz : {FuzzValues, FuzzRate, FuzzAddress, FuzzInterface, FuzzNodes}) fuzz(text);
}

const FuzzTarget kTarget("words", Fuzz);

}  // namespace gradsync::words_fuzz
