"""Builds wheels, installs them, and runs commands as a user who has nothing else of gradsync's."""

import functools
import json
import os
import re
import shutil
import sys
from pathlib import Path

from support import ROOT, run

PROGRAMS = Path(__file__).with_name("programs")
ENVIRONMENTS = dict(line.split("=", 1) for line in os.environ["TEST_ENVIRONMENTS"].splitlines())


@functools.cache
def wheel_for(version):
    return Path(run(ROOT / "dev", "wheel", version, timeout=3000).strip())


class Install:
    """A venv in `folder`, which is also the user's home and has copies of the scripts."""

    def __init__(self, folder, python, *venv_options):
        self.folder = folder
        self.bin = folder / "venv/bin"
        for scripts in PROGRAMS, ROOT / "examples":
            shutil.copytree(scripts, folder, dirs_exist_ok=True)
        # PATH has these alone, so that the machine's mpirun is not found.
        (folder / "tools").mkdir()
        for tool in "sh", "env":
            (folder / "tools" / tool).symlink_to(shutil.which(tool, path=os.defpath))
        self.run(python, "-m", "venv", "--system-site-packages", *venv_options, "venv")

    @classmethod
    def beside(cls, environment, version, folder):
        """Installs the wheel for `version` beside the packages of tests/wheel/ENVIRONMENT.yml."""
        install = cls(folder, Path(ENVIRONMENTS[environment], "bin/python"), "--without-pip")
        pip = [sys.executable, "-m", "pip", "--python", install.bin / "python"]
        run(*pip, "install", "--no-index", "--ignore-installed", "--no-deps", wheel_for(version))
        return install

    def run(self, *command, more_path="", variables=None, **options):
        """Runs a command for which the checkout and ./dev's environment are empty folders."""
        hide = """
            mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 &&
            exec env -i "$@" 2>&1 """
        path = f"{self.bin}:{self.folder}/tools{more_path}"
        variables = {"PATH": path, "HOME": self.folder, **(variables or {})}
        return run(
            *("unshare", "--map-root-user", "--mount", "sh", "-c", hide, "sh"),
            *(ROOT, os.environ["CONDA_PREFIX"]),
            *(f"{name}={value}" for name, value in variables.items()),
            *command,
            cwd=self.folder,
            **options,
        )

    def result_of(self, name, command, *arguments, **options):
        """Runs a gradsync command, and returns its result document and what it printed."""
        printed = self.run("gradsync", command, "--out", name, *arguments, **options)
        result = json.loads((self.folder / name / "result.json").read_text())
        assert result["status"] == "ok", printed
        return result, printed

    def check_training(self, example, mode, imports):
        """Trains an example on two workers, with `imports` before its own."""
        script = f"import {imports}, runpy; runpy.run_path('{example}.py')"
        command = ["--workers", 2, "--mode", mode, "--", "python", "-c", script]
        _, printed = self.result_of(f"{example}-{mode}", "train", *command)
        losses = [float(loss) for loss in re.findall(r"step \d+ loss (\S+)", printed)]
        assert len(losses) == 20, printed
        assert sum(losses[-5:]) < 0.95 * sum(losses[:5]), printed

    def check_sums(self, *launcher, first="", then="", **options):
        """Has two ranks add arrays in both modes. Code `first` precedes the import of gradsync."""
        script = f"{first}\nimport gradsync\n{then}\nimport sums"
        for mode in "ps", "allreduce":
            start = launcher or ("gradsync", "train", "--workers", 2, "--mode", mode, "--")
            variables = {"GRADSYNC_MODE": mode}
            printed = self.run(*start, "python", "-c", script, variables=variables, **options)
            assert printed.count("2 ranks agree") == 2, printed
