"""`./dev`, with a stand-in for an older conda, whose `env create` has no --yes."""

import os

import pytest
from support import ROOT, run

OLD_CONDA = """#!/bin/sh
[ "$1 $2" = "env create" ] || exit 2
shift 2
while [ $# -gt 0 ]; do
  case $1 in
    --quiet) shift ;;
    --file) shift 2 ;;
    --prefix) mkdir "$2" && shift 2 ;;
    *) echo "unrecognized arguments: $1" >&2 && exit 2 ;;
  esac
done
"""


def test_an_older_conda_creates_the_environment(tmp_path):
    (tmp_path / "conda").write_text(OLD_CONDA)
    (tmp_path / "conda").chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.defpath}", "GRADSYNC_CACHE": str(tmp_path)}
    prefix = run(ROOT / "dev", "exec", "printenv", "CONDA_PREFIX", env=variables)
    assert prefix.startswith(f"{tmp_path}/envs/")


@pytest.mark.parametrize(("option", "build"), [([], "build"), (["--cuda"], "build/cuda")])
def test_exec_has_the_builds_package_and_says_if_it_cannot_use_the_gpus(tmp_path, option, build):
    (tmp_path / "conda").write_text(OLD_CONDA)
    (tmp_path / "conda").chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.defpath}", "GRADSYNC_CACHE": str(tmp_path)}
    with_driver = 'mount -t tmpfs none /dev && touch /dev/nvidiactl && exec "$@" 2>&1'
    printed = run(
        *("unshare", "--map-root-user", "--mount", "sh", "-c", with_driver, "sh"),
        *(ROOT / "dev", *option, "exec", "printenv", "PYTHONPATH"),
        env=variables,
    )
    assert printed.endswith(f"{ROOT / build}/python\n")
    assert ("PyTorch is for CPUs; './dev --cuda exec'" in printed) == (not option)
