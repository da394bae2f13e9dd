// The values of flags, addresses, and what Slurm says of its nodes. The input is their text.

#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "cli/flags.h"
#include "cli/values.h"
#include "cluster/rate.h"
#include "cluster/slurm.h"
#include "control/address.h"
#include "control/interfaces.h"
#include "tests/fuzz/fuzz.h"

namespace gradsync::words_fuzz {
namespace {

void FuzzValues(std::string_view text) {
  // What these give is again a value, and spelt as they would spell it.
  static const std::vector<ValueType> canonical = {Switch(),       OneOf({"ps", "allreduce"}),
                                                   Count(1, 4096), CountOr("colocated", 4096),
                                                   Real(1),        CountOrDuration(1000),
                                                   Positive(),     Rate(),
                                                   Path("DIR"),    HostAndPort(1),
                                                   TensorSize(),   PathOr("DIR", {"synthetic"})};
  const std::filesystem::path base = "/nonexistent";
  for (const ValueType& type : canonical) {
    const absl::StatusOr<std::string> value = type.parse(text, base);
    if (Accepted(value.status(), "")) Require(type.parse(*value, base) == value);
  }
  for (const char* name : {"staleness", "straggler", "target-accuracy"}) {
    const ValueType& type = FindFlag(name, kCompare)->type;
    const absl::StatusOr<std::string> value = type.parse(text, base);
    if (Accepted(value.status(), "")) Require(type.parse(*value, base) == value);
  }
  Accepted(Duration(absl::Milliseconds(1)).parse(text, base).status(), "");
}

void FuzzRate(std::string_view text) {
  const absl::StatusOr<double> rate = ParseRate(text);
  if (!Accepted(rate.status(), "")) return;
  Require(*rate >= kSlowestRate);
  Require(std::abs(ParseRate(FormatRate(*rate)).value() / *rate - 1) < 1e-9);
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
