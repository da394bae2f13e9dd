"""Collects the licences of the conda packages whose code goes into a wheel."""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

from bundle import find_libraries

# These have no shared library: their code is compiled into ours.
COMPILED_IN = ["cli11", "inja", "nanobind", "nlohmann_json"]
# GCC's packages hold only their exception to the GPL. The linker's package has the GPL's text.
GPL = ("ld_impl_linux-64", "COPYING3")
# SQLite is in the public domain.
WITHOUT_TEXT = {"blessing"}

INTRODUCTION = """\
This wheel holds code from the conda-forge packages below, whose licences lie beside this file.
Their shared libraries are in gradsync/lib. They were stripped, and their files, symbols and symbol
versions were renamed, by packaging/bundle.py of gradsync's source. Each package's recipe names the
source that it was built from.
"""

Package = dict[str, Any]


def info_folder(package: Package) -> Path:
    folder = Path(package["extracted_package_dir"], "info")
    if not folder.is_dir():
        raise SystemExit(
            f"the licence of {package['name']} was in {folder}, which has been cleaned away; "
            "delete the environment, so that it is made again"
        )
    return folder


def copy_licenses(package: Package, prefix: Path, folder: Path) -> None:
    texts = [prefix / name for name in package["files"] if name.startswith("share/licenses/")]
    if (info_folder(package) / "licenses").is_dir():
        shutil.copytree(info_folder(package) / "licenses", folder)
    elif texts:
        folder.mkdir()
        for text in texts:
            shutil.copyfile(text, folder / text.name)
    elif package["license"] not in WITHOUT_TEXT:
        raise SystemExit(f"the package {package['name']} has no text of its licence")


def describe(package: Package) -> str:
    about = json.loads((info_folder(package) / "about.json").read_text())
    recipe = about.get("extra", {}).get("remote_url") or about["home"]
    return f"{package['name']} {package['version']} ({package['license']}): {recipe}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="the conda environment")
    parser.add_argument("folder", type=Path, help="where the licences go")
    parser.add_argument("binaries", type=Path, nargs="+", help="before bundle.py has changed them")
    arguments = parser.parse_args()
    prefix, folder = arguments.prefix.resolve(), arguments.folder

    records = (json.loads(path.read_text()) for path in prefix.glob("conda-meta/*.json"))
    packages = {record["name"]: record for record in records}
    owners = {file: name for name, package in packages.items() for file in package["files"]}
    libraries = find_libraries(arguments.binaries).values()
    names = sorted({owners[str(path.relative_to(prefix))] for path in libraries} | {*COMPILED_IN})

    folder.mkdir(parents=True)
    for name in names:
        copy_licenses(packages[name], prefix, folder / name)
    shutil.copyfile(info_folder(packages[GPL[0]]) / "licenses" / GPL[1], folder / "GPL-3.0")
    lines = [INTRODUCTION, *(describe(packages[name]) for name in names)]
    (folder / "README").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
