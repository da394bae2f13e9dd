"""Finds files that compile only because another file of their unity build has an #include for them.

A name of ours or of Abseil's that a file uses must be defined in that file, or occur in a header
that it includes, directly or through others. Compiling each file alone would take minutes.
"""

import argparse
import functools
import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from includes import ROOT, included_by, text_of

COMMENT_OR_LITERAL = re.compile(
    r"""//.*|/\*[\s\S]*?\*/|R"(\w*)\([\s\S]*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'"""
)
# GoogleTest's suites and cases may be named after what they test.
TEST_NAMES = re.compile(r"^(TEST|INSTANTIATE_TEST_SUITE)(_[FP])?\(\s*\w+,\s*\w+", re.MULTILINE)
# What ctags does not report: forward declarations, GoogleMock's matchers, constrained template
# parameters, and the method that follows a macro.
DECLARATION = re.compile(
    r"(?:\b(?:class|struct) |^MATCHER\w*\(|^template <[\w:]+ |^ +absl::Status )(\w+)", re.MULTILINE
)
# Types, functions, macros and constants.
NAME = re.compile(r"\bk?[A-Z]\w+")
QUALIFIED_NAME = re.compile(r"\b(?:absl|v1)::(k?[A-Z]\w+)")


def code_of(file: Path) -> str:
    return TEST_NAMES.sub("", COMMENT_OR_LITERAL.sub("", text_of(file)))


@functools.cache
def names_in(file: Path) -> frozenset[str]:
    return frozenset(NAME.findall(code_of(file)))


def definitions(ctags: Path, files: list[Path]) -> dict[Path, set[str]]:
    options = ["--output-format=json", "--language-force=c++", "--kinds-c++=+lpxNUZ"]
    names = defaultdict(set)
    for line in subprocess.check_output([ctags, *options, *files], text=True).splitlines():
        tag = json.loads(line)
        names[Path(tag["path"])].add(tag["name"])
    return names


def faults(ctags: Path, files: list[Path]) -> Iterator[str]:
    defined = definitions(ctags, files)
    ours = set().union(*defined.values())
    for file in files:
        missing = set(names_in(file) & ours) - defined[file]
        code = code_of(file)
        missing |= set(QUALIFIED_NAME.findall(code))
        missing -= set(DECLARATION.findall(code))
        for header in included_by(file):
            missing -= missing & names_in(header)
        for name in sorted(missing):
            yield f"{file.relative_to(ROOT)}: no header that it includes declares {name}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ctags", type=Path, required=True)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    files = [ROOT / file for file in arguments.files if file.suffix in (".cc", ".h")]
    found = list(faults(arguments.ctags, files))
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
