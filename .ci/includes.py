"""Follows #include lines without a compiler. It follows every branch of an #if."""

import functools
import os
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
ENVIRONMENT = Path(os.environ["CONDA_PREFIX"])
# The standard library is not searched.
SEARCH_PATH = [ROOT, ROOT / "include", BUILD / "generated", ENVIRONMENT / "include"]
INCLUDE = re.compile(r'^ *# *include *["<]([^">]+)', re.MULTILINE)


@functools.cache
def text_of(file: Path) -> str:
    return file.read_text(errors="replace")


@functools.cache
def _included_directly(file: Path) -> list[Path]:
    found = []
    for name in INCLUDE.findall(text_of(file)):
        candidates = (folder / name for folder in [file.parent, *SEARCH_PATH])
        if header := next(filter(Path.is_file, candidates), None):
            found.append(Path(os.path.normpath(header)))
    return found


def included_by(file: Path) -> set[Path]:
    """The files that `file` includes, directly or through others."""
    reached: set[Path] = set()
    pending = [file]
    while pending:
        new = set(_included_directly(pending.pop())) - reached
        reached |= new
        pending += new
    return reached
