"""The GPU check's archive, unpacked where nothing else of ours can be seen."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the archive, unpacked too, and the double where the driver and pip would put it."""
    folder = tmp_path_factory.mktemp("gpu-check")
    run(ROOT / "dev", "build", "nccl_double", timeout=None)
    run(ROOT / "dev", "gpu-check", folder / "check.tar.gz", timeout=None)
    run("tar", "--extract", "--file", "check.tar.gz", cwd=folder)
    for library, place in ("libcuda.so.1", "driver"), ("libnccl.so.2", "packages/nvidia/nccl/lib"):
        (folder / place).mkdir(parents=True)
        shutil.copy(ROOT / "build/tests/gpu/double" / library, folder / place)
    return folder


def check(folder, status, **variables):
    """Runs it on 1 MiB, with no network, and with the checkout and the environments hidden."""
    script = """
        ip link set lo up && mount -t tmpfs none "$1" && mount -t tmpfs none "$2" &&
        exec gradsync-gpu-check/run 1 2>&1"""
    environments = Path(sys.prefix).parent
    return run(
        *("unshare", "--map-root-user", "--mount", "--net", "sh", "-c", script, "sh"),
        *(ROOT, environments),
        status=status,
        cwd=folder,
        env={"PATH": os.defpath + ":/usr/sbin:/sbin", "HOME": str(folder), **variables},
    )


def test_without_a_gpu_it_says_so(folder):
    printed = check(folder, status=2, CUDA_VISIBLE_DEVICES="")
    assert "no NVIDIA driver" in printed or "no CUDA-capable device" in printed
    assert "The GPU check cannot run here" in printed


def test_it_fits_in_56_mib_with_the_tracked_files(folder):
    tracked = [ROOT / name for name in run("git", "-C", ROOT, "ls-files").splitlines()]
    files = [folder / "check.tar.gz", *filter(Path.exists, tracked)]
    assert sum(file.stat().st_size for file in files) <= 56 << 20


def test_two_ranks_share_a_single_gpu_with_the_nccl_of_pip(folder):
    paths = {"LD_LIBRARY_PATH": str(folder / "driver"), "PYTHONPATH": str(folder / "packages")}
    printed = check(folder, status=0, GPU_DOUBLE_GPUS="1", **paths)
    for line in ("With one GPU", "nccl: contract", "bare ncclAllReduce", "The GPU check passed"):
        assert line in printed
