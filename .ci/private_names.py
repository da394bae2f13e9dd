"""Checks the names that are private to a .cc file, which a unity build shows to other files.

Two files of a folder may not define the same name: it would clash or, worse, overload. And a file
must use what it names with `using`, which clang-tidy checks only in a file that is compiled alone.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# GoogleTest's macros look like functions.
MACRO = re.compile(r"[A-Z_]+")
# A scope that consists of namespaces, of which the anonymous ones are named `__anon` and a hash.
NAMESPACES = re.compile(r"gradsync(::[a-z_0-9]+)*")


def clashes(ctags: Path, sources: list[Path]) -> Iterator[str]:
    options = ["--output-format=json", "--kinds-c++=cfgstuv", "--extras=-{anonymous}"]
    files: dict[tuple[str, str], set[str]] = defaultdict(set)
    private = set()
    for line in subprocess.check_output([ctags, *options, *sources], text=True).splitlines():
        tag = json.loads(line)
        if NAMESPACES.fullmatch(tag.get("scope", "")) and not MACRO.fullmatch(tag["name"]):
            # These subfolders have no library of their own.
            folder = re.sub(r"^(core|control)/.*", r"\1", str(Path(tag["path"]).parent))
            files[folder, tag["name"]].add(tag["path"])
            if "__anon" in tag["scope"]:
                private.add((folder, tag["name"]))
    for key in sorted(private):
        if len(files[key]) > 1:
            yield f"{' and '.join(sorted(files[key]))} each define {key[1]}: share or rename it"


def unused_declarations(source: Path) -> Iterator[str]:
    text = source.read_text()
    for name in re.findall(r"^ *using [\w:]+::(\w+);", text, re.MULTILINE):
        if len(re.findall(rf"\b{name}\b", text)) == 1:
            yield f"{source}: the using-declaration of {name} is unused"


def shares_a_namespace(source: Path) -> bool:
    """Programs of one file do not, and each fuzz target has a namespace of its own."""
    if source.parts[0] in ("bench", "examples", "tests"):
        return (
            source.stem.endswith(("_harness", "_suite", "_test")) or source.parent.name == "double"
        )
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ctags", type=Path, required=True)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    sources = [file for file in arguments.files if file.suffix == ".cc"]
    faults = list(clashes(arguments.ctags, list(filter(shares_a_namespace, sources))))
    faults += [fault for source in sources for fault in unused_declarations(source)]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
