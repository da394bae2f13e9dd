"""`./dev` with an older conda, whose `env create` has no --yes."""

import os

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
