"""Checks the rules of docs/architecture.md on what each source folder may know.

The arguments are the folders, each of which may include only those before it.
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# The only files that may have each pattern, by the start of their paths.
CONFINED = {
    "includes LibTorch": (r'#include ["<](torch|ATen|c10)/', ["models/"]),
    "names the job's stored form": (r"\bv1::Job\b", ["job/", "service/"]),
    "asks which kind of workload it has": (
        r"(get|get_if|holds_alternative)<(ImageModel|GraphModel|Replay|UserProgram|Bench)>",
        ["job/", "cluster/partitioner.", "cluster/user_program.", "compare/bench_figures."],
    ),
}


def faults_of(path, text, folders):
    folder = path.partition("/")[0]
    allowed = folders[: folders.index(folder) + 1]
    if folder == "allreduce":
        allowed.remove("ps")
    for included in re.findall(r'^#include "(\w+)/', text, re.MULTILINE):
        if included in folders and included not in allowed:
            yield f"{path} includes {included}/, which {folder}/ must not depend on"
    for what, (pattern, places) in CONFINED.items():
        if re.search(pattern, text) and not path.startswith(tuple(places)):
            yield f"{path} {what}, which only {', '.join(places)} may do"


def main(folders):
    # The check must be able to fail.
    assert list(faults_of("base/a.h", '#include "core/plan.h"', folders))
    assert list(faults_of("allreduce/a.h", '#include "ps/shard.h"', folders))
    assert list(faults_of("cli/a.cc", "std::get_if<Replay>(&workload)", folders))
    faults = [
        fault
        for folder in folders
        for file in sorted((ROOT / folder).rglob("*"))
        if file.suffix in (".cc", ".h")
        for fault in faults_of(str(file.relative_to(ROOT)), file.read_text(), folders)
    ]
    return "\n".join(faults) or None


if __name__ == "__main__":
    sys.exit(main(["include", *sys.argv[1:]]))
