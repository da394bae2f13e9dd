"""Gives binaries private copies of every library that they need, except for glibc.

A private file name keeps the loader from taking a library that the process already has in place of
ours, as auditwheel's copies do. That is not enough. The loader binds each symbol to the first
definition in the process's global scope, where the interpreter, PyTorch and TensorFlow may have
put their own C++ runtime, Abseil or Protocol Buffers, and it merges "unique" symbols even across
scopes. So every symbol that the copies define gets a private name too.
"""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerDefSection, GNUVerNeedSection
from elftools.elf.sections import SymbolTableSection

GLIBC = re.compile(r"lib(c|dl|m|mvec|pthread|resolv|rt|util)\.so\.\d|ld-linux.*")
# Debuggers still demangle a name with such a suffix.
SYMBOL_SUFFIX = ".gradsync"


def find_libraries(binaries: Iterable[Path]) -> dict[str, Path]:
    """Maps the soname of each library to bundle to the file that the loader would take."""
    libraries = {}
    for binary in binaries:
        listing = subprocess.check_output(["ldd", binary], text=True)
        for name, path in re.findall(r"^\t(\S+) => (.*?)(?: \(0x\w+\))?$", listing, re.MULTILINE):
            if path == "not found":
                raise SystemExit(f"{binary} needs {name}, which is not found")
            if not GLIBC.fullmatch(Path(name).name):
                libraries[name] = Path(path).resolve()
    return libraries


def private_name(soname: str) -> str:
    return "libgradsync-" + soname.removeprefix("lib")


def sections_of(path: Path) -> Iterator[object]:
    with path.open("rb") as file:
        yield from ELFFile(file).iter_sections()


def defined_symbols(library: Path) -> Iterator[str]:
    for section in sections_of(library):
        if isinstance(section, SymbolTableSection) and section.name == ".dynsym":
            for symbol in section.iter_symbols():
                # The absolute ones are the names of versions.
                if symbol.name and symbol["st_shndx"] not in ("SHN_UNDEF", "SHN_ABS"):
                    yield symbol.name


def needed_by(binary: Path) -> list[str]:
    sections = (each for each in sections_of(binary) if isinstance(each, DynamicSection))
    return [tag.needed for section in sections for tag in section.iter_tags("DT_NEEDED")]


def rename_versions(binary: Path, bundled: Collection[str]) -> None:
    """Turns the bundled libraries' symbol versions, such as GLIBCXX_3.4.31, to lower case.

    auditwheel reads the usual names as demands on the system, whichever file defines them. patchelf
    cannot rename versions, so this is done in place. The loader only compares a version's hash
    with its definition's, so the hashes can stay.
    """
    names = {}
    for section in sections_of(binary):
        if isinstance(section, GNUVerDefSection):
            # The first is the file's own name.
            for _, definitions in list(section.iter_versions())[1:]:
                version = next(definitions)
                names[section.stringtable["sh_offset"] + version["vda_name"]] = version.name
        elif isinstance(section, GNUVerNeedSection):
            for library, versions in section.iter_versions():
                for version in versions if library.name in bundled else ():
                    names[section.stringtable["sh_offset"] + version["vna_name"]] = version.name
    with binary.open("r+b") as file:
        for offset, name in names.items():
            file.seek(offset)
            file.write(name.lower().encode())


def bundle(binaries: list[Path], folder: Path, strip: str, patchelf: str) -> None:
    libraries = find_libraries(binaries)
    folder.mkdir(parents=True, exist_ok=True)
    copies = {folder / private_name(name): path for name, path in libraries.items()}

    def patch(binary: Path) -> None:
        options: list[str | Path] = ["--rename-dynamic-symbols", renames.name]
        if binary in copies:
            # A running job may have the old file mapped.
            binary.unlink(missing_ok=True)
            shutil.copyfile(copies[binary], binary)
            binary.chmod(0o755)
            options += ["--set-soname", binary.name]
        subprocess.check_call([strip, "--strip-unneeded", binary])
        rename_versions(binary, libraries)
        needed = [name for name in needed_by(binary) if name in libraries]
        for name in needed:
            options += ["--replace-needed", name, private_name(name)]
        # Unlike a RUNPATH, an RPATH comes before LD_LIBRARY_PATH.
        rpath = Path("$ORIGIN", os.path.relpath(folder, binary.parent))
        options += ["--force-rpath", "--set-rpath", rpath] if needed else ["--remove-rpath"]
        subprocess.check_call([patchelf, *options, binary])

    symbols = {symbol for path in libraries.values() for symbol in defined_symbols(path)}
    with tempfile.NamedTemporaryFile("w") as renames, ThreadPoolExecutor() as pool:
        renames.writelines(f"{symbol} {symbol}{SYMBOL_SUFFIX}\n" for symbol in sorted(symbols))
        renames.flush()
        list(pool.map(patch, [*copies, *binaries]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--strip", default="strip", help="the program of that name")
    parser.add_argument("--patchelf", default="patchelf", help="the program, from version 0.18 on")
    parser.add_argument("folder", type=Path, help="where the copies go")
    parser.add_argument("binaries", type=Path, nargs="+", help="changed in place")
    arguments = parser.parse_args()
    bundle(arguments.binaries, arguments.folder, arguments.strip, arguments.patchelf)


if __name__ == "__main__":
    main()
