#include "cluster/hostfile.h"

#include <arpa/inet.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "base/text_file.h"

namespace gradsync {
namespace {

constexpr int kMaxSlots = 1 << 20;  // In the whole file, so that callers' sums fit an int.
constexpr size_t kMaxHosts = 8192;  // A launch contacts every one.

absl::Status Refuse(std::string_view word, std::string_view cause) {
  return InvalidArgument("\"", absl::Utf8SafeCHexEscape(word), "\" ", cause);
}

bool IsIpv6(std::string_view word) {
  in6_addr address;
  return !absl::StrContains(word, '\0') &&
         inet_pton(AF_INET6, std::string(word).c_str(), &address) == 1;
}

absl::StatusOr<int> ParseSlots(std::string_view value) {
  int slots = 0;
  if (absl::SimpleAtoi(value, &slots) && slots >= 1 && slots <= kMaxSlots) return slots;
  return Refuse(value, absl::StrCat("is not a number of slots from 1 to ", kMaxSlots));
}

// `words` are a line's, with each "=" as a word of its own.
absl::StatusOr<Host> ParseHost(const std::vector<std::string_view>& words) {
  std::string_view name = words[0];
  if (words.size() > 1 && words[1] == "=") return Refuse(name, "needs a host's name before it");
  std::optional<int> slots;
  if (!IsIpv6(name)) {
    const size_t colon = name.find(':');
    name = name.substr(0, colon);
    if (!IsSafeHostName(name)) {
      return Refuse(
          words[0],
          "is not a host's name: use letters, digits and . _ - @, and do not start with -");
    }
    if (colon != std::string_view::npos) {
      ASSIGN_OR_RETURN(slots, ParseSlots(words[0].substr(colon + 1)));
    }
  }

  std::optional<bool> server;
  std::string rack;
  for (size_t i = 1; i < words.size(); i += 3) {
    const std::string key = absl::AsciiStrToLower(words[i]);
    if (key != "slots" && key != "role" && key != "rack" && key != "max_slots" &&
        key != "max-slots") {
      return Refuse(words[i],
                    "is not slots=N, rack=NAME or role=server|worker; a line holds one host");
    }
    if (i + 2 >= words.size() || words[i + 1] != "=") return Refuse(key, "needs = and a value");
    if ((key == "slots" && slots) || (key == "role" && server.has_value()) ||
        (key == "rack" && !rack.empty())) {
      return Refuse(key, "is given twice");
    }
    const std::string_view value = words[i + 2];
    if (key == "rack") {
      if (value == "=") return Refuse(key, "needs = and a value");
      rack = absl::AsciiStrToLower(value);
    } else if (key == "role") {
      server = absl::EqualsIgnoreCase(value, "server");
      if (!*server && !absl::EqualsIgnoreCase(value, "worker")) {
        return Refuse(value, "is not a role; use server or worker");
      }
    } else {
      ASSIGN_OR_RETURN(const int count, ParseSlots(value));
      if (key == "slots") slots = count;  // Open MPI's max_slots means nothing to us.
    }
  }
  return Host{std::string(name), slots.value_or(1), server.value_or(false), rack};
}

}  // namespace

bool IsSafeHostName(std::string_view name) {
  return !name.empty() && name[0] != '-' && std::ranges::all_of(name, [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("._-@", c);
  });
}

absl::StatusOr<std::vector<Host>> ParseHostfile(std::string_view text, std::string_view path) {
  std::vector<Host> hosts;
  std::map<std::pair<std::string, bool>, size_t> index_by_name_and_role;
  int number = 0, total_slots = 0;
  const auto error = [&](std::string_view cause) {
    return InvalidArgument(path, ":", number, ": ", cause);
  };
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    // Text from a web page brings no-break spaces, and files joined by cat their byte-order marks.
    const std::string spaced = absl::StrReplaceAll(
        line.substr(0, line.find('#')), {{"=", " = "}, {"\u00A0", " "}, {"\uFEFF", " "}});
    const std::vector<std::string_view> words =
        absl::StrSplit(spaced, absl::ByAsciiWhitespace(), absl::SkipEmpty());
    if (words.empty()) continue;
    absl::StatusOr<Host> host = ParseHost(words);
    if (!host.ok()) return error(host.status().message());
    total_slots += host->slots;
    if (total_slots > kMaxSlots) return error(absl::StrCat("over ", kMaxSlots, " slots in all"));
    const auto [entry, is_new] = index_by_name_and_role.try_emplace(
        {absl::AsciiStrToLower(host->name), host->server}, hosts.size());
    if (is_new) {
      hosts.push_back(*std::move(host));
    } else {
      Host& earlier = hosts[entry->second];
      earlier.slots += host->slots;
      if (earlier.rack.empty()) earlier.rack = host->rack;
      if (!host->rack.empty() && host->rack != earlier.rack) {
        return error(Refuse(host->name, "is in another rack on an earlier line").message());
      }
    }
    if (hosts.size() > kMaxHosts) return error(absl::StrCat("over ", kMaxHosts, " hosts in all"));
  }
  if (hosts.empty()) return InvalidArgument(path, ": names no host");
  return hosts;
}

absl::StatusOr<std::vector<Host>> ReadHostfile(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  return ParseHostfile(text, path);
}

}  // namespace gradsync
