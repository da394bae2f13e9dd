"""Runs clang-tidy on each unit of the build, except those that passed with the same inputs."""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from includes import BUILD, ENVIRONMENT, ROOT, included_by

# Most units spend half of their time parsing these, so they are parsed once for all.
COMMON_HEADERS = """
    algorithm filesystem fstream future random ranges thread
    absl/container/flat_hash_map.h absl/status/statusor.h absl/strings/str_format.h
    absl/strings/str_join.h absl/strings/str_split.h
    gmock/gmock.h grpcpp/grpcpp.h proto/control.pb.h proto/result.pb.h
"""
# GCC's standard library and sysroot, and the options that a precompiled header must share with the
# units that use it.
COMMON_FLAGS = [
    "--no-default-config",
    f"--gcc-toolchain={ENVIRONMENT}",
    f"--sysroot={ENVIRONMENT}/{os.uname().machine}-conda-linux-gnu/sysroot",
    f"-isystem{ENVIRONMENT}/include",
    f"-isystem{BUILD}/generated",
    "-std=c++20",
    "-pthread",
    "-DNDEBUG",
]


@dataclass
class Unit:
    file: Path
    flags: list[str]
    headers: list[Path]

    @staticmethod
    def of(entry: dict[str, str]) -> "Unit":
        """Reads an entry of compile_commands.json, without its options for generating code."""
        words = shlex.split(entry["command"].replace(" -isystem ", " -isystem"))
        flags = [word for word in words if word.startswith(("-D", "-I", "-isystem", "-W"))]
        file = Path(entry["file"])
        return Unit(file, flags, sorted(included_by(file)))

    def fingerprint(self, tool: Path) -> str:
        """Changes with the tool, its settings, the flags, and every file of ours that is read."""
        digest = hashlib.sha256(
            f"{tool} {ENVIRONMENT} {self.flags}".replace(str(ROOT), "").encode()
        )
        for path in [Path(__file__).resolve(), ROOT / ".clang-tidy", self.file, *self.headers]:
            if path.is_relative_to(ROOT):
                digest.update(path.read_bytes())
        return digest.hexdigest()

    def check(self, tool: Path, precompiled: Path) -> bool:
        flags = COMMON_FLAGS + self.flags
        if any("absl" in header.parts for header in self.headers):
            flags += ["-include-pch", str(precompiled)]
        command = [str(tool), "--quiet", str(self.file), "--", *flags]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0


def precompile(clang: Path, folder: Path) -> Path:
    header, precompiled = folder / "common.h", folder / "common.pch"
    header.write_text("".join(f"#include <{name}>\n" for name in COMMON_HEADERS.split()))
    options = ["--driver-mode=g++", "-fpch-instantiate-templates", "-x", "c++-header"]
    subprocess.check_call([clang, *options, *COMMON_FLAGS, header, "-o", precompiled])
    return precompiled


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang-tidy", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    arguments = parser.parse_args()
    tool: Path = arguments.clang_tidy
    arguments.cache.mkdir(parents=True, exist_ok=True)
    units = [
        Unit.of(entry)
        for entry in json.loads((BUILD / "compile_commands.json").read_text())
        if Path(entry["file"]).is_relative_to(ROOT)
        and not Path(entry["output"]).is_relative_to(BUILD / "proto")
        and "nanobind" not in entry["output"]
    ]
    stamps: list[Path] = [arguments.cache / unit.fingerprint(tool) for unit in units]
    changed = [pair for pair in zip(units, stamps, strict=True) if not pair[1].exists()]
    if changed:
        with (
            tempfile.TemporaryDirectory() as folder,
            ThreadPoolExecutor(os.process_cpu_count()) as pool,
        ):
            precompiled = precompile(tool.with_name("clang"), Path(folder))
            checks = [(pool.submit(u.check, tool, precompiled), stamp) for u, stamp in changed]
            for check, stamp in checks:
                if check.result():
                    stamp.touch()
    clean = sum(stamp.exists() for stamp in stamps)
    print(f"clang-tidy: {clean} of {len(units)} units are clean")
    return 0 if clean == len(units) else 1


if __name__ == "__main__":
    sys.exit(main())
