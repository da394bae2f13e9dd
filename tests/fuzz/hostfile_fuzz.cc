// The decoding of text files, and hostfiles. The input is the file.

#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/text_file.h"
#include "cluster/hostfile.h"
#include "tests/fuzz/fuzz.h"
#include "utf8_validity.h"

namespace gradsync::hostfile_fuzz {

void Fuzz(Input input) {
  const Scratch folder;
  const std::string path = folder.Write("hosts", input.Rest());
  const absl::StatusOr<std::string> text = ReadTextFile(path);
  if (!Accepted(text.status(), path)) return;
  Require(utf8_range::IsStructurallyValid(*text) && !absl::StrContains(*text, '\r'));
  const std::string from_windows = "\uFEFF" + absl::StrReplaceAll(*text, {{"\n", "\r\n"}});
  Require(ReadTextFile(folder.Write("again", from_windows)) == text);

  const absl::StatusOr<std::vector<Host>> hosts = ParseHostfile(*text, path);
  if (!Accepted(hosts.status(), path)) return;
  std::string plain;
  for (const Host& host : *hosts) {
    Require(IsSafeHostName(absl::StrReplaceAll(host.name, {{":", "."}})) && host.slots >= 1);
    absl::StrAppend(&plain, host.name, " slots=", host.slots,
                    host.rack.empty() ? "" : " rack=", host.rack,
                    host.server ? " role=server\n" : "\n");
  }
  Require(ParseHostfile(plain, path) == hosts);
}

const FuzzTarget kTarget("hostfile", Fuzz);

}  // namespace gradsync::hostfile_fuzz
