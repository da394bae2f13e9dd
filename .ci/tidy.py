"""Runs clang-tidy on each unit of the build, except those that passed with the same inputs."""

import argparse
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from includes import BUILD, ROOT, included_by


def fingerprint(entry: dict[str, str], tool: Path) -> str:
    """Changes with the tool, its settings, the flags, and every file of ours that is compiled."""
    unit = Path(entry["file"])
    digest = hashlib.sha256(f"{tool} {entry['command']}".replace(str(ROOT), "").encode())
    for path in [ROOT / ".clang-tidy", unit, *sorted(included_by(unit))]:
        if path.is_relative_to(ROOT):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def check(entry: dict[str, str], tool: Path, cache: Path) -> bool:
    stamp = cache / fingerprint(entry, tool)
    if stamp.exists():
        return True
    # GCC finds the environment's headers by itself, so the recorded command does not name them.
    include = f"--extra-arg=-isystem{os.environ['CONDA_PREFIX']}/include"
    command = [str(tool), "--quiet", "-p", str(BUILD), include, entry["file"]]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang-tidy", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    entries = [
        entry
        for entry in json.loads((BUILD / "compile_commands.json").read_text())
        if Path(entry["file"]).is_relative_to(ROOT)
        and not Path(entry["output"]).is_relative_to(BUILD / "proto")
        and "nanobind" not in entry["output"]
    ]
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        passed = list(pool.map(lambda e: check(e, arguments.clang_tidy, arguments.cache), entries))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} units are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
