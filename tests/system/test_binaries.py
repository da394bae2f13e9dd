"""Where the build's binaries look for libraries, and which systems they start on."""

import json
import os
import re
import shutil

import pytest
from support import GRADSYNC, ROOT, run

PROGRAMS = [GRADSYNC, GRADSYNC.with_name("gradsync-torch")]
LIBRARIES = [ROOT / "build/runtime/libgradsync.so", ROOT / "build/python/gradsync/_native.abi3.so"]
BINARIES = pytest.mark.parametrize("binary", PROGRAMS + LIBRARIES, ids=lambda path: path.name)
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()


@BINARIES
def test_libraries_come_from_the_environment_alone(binary):
    (path,) = re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", run("readelf", "--dynamic", binary))
    assert set(path.split(":")) == {os.environ["CONDA_PREFIX"] + "/lib"}


@BINARIES
def test_mpi_is_not_linked(binary):
    assert "libmpi" not in run("readelf", "--dynamic", binary)


def test_a_library_in_the_current_folder_is_not_loaded(tmp_path):
    for name in "libc.so.6", "libm.so.6", "libstdc++.so.6":
        (tmp_path / name).write_text("not a library")
    assert run(GRADSYNC, "--version", cwd=tmp_path).startswith("gradsync ")


@BINARIES
def test_glibc_2_28_is_enough(binary):
    minors = re.findall(r"GLIBC_2\.(\d+)", run("readelf", "--version-info", binary))
    assert max(map(int, minors)) <= 28


def test_the_cuda_build_has_the_same_sysroot():
    assert "- sysroot_linux-64=2.28\n" in (ROOT / "environment-cuda.yml").read_text()


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The image's files, put together as the Dockerfile does it, on the Debian that it names."""
    assert "BASE_IMAGE=debian:12." in DOCKERFILE
    root = tmp_path_factory.mktemp("image")
    slim = ["--variant=essential", "--include=openssh-client", "--dpkgopt=force-unsafe-io"]
    run("mmdebstrap", *slim, "bookworm", root, timeout=1200)
    root.chmod(0o755)
    run(ROOT / "deploy/image/collect-libraries", root)
    for program in PROGRAMS:
        shutil.copy(program, root / "usr/local/bin")
    yield root
    shutil.rmtree(root)


def in_image(root, *command):
    script = """
        ip link set lo up && mount --rbind /dev dev && mount --rbind /sys sys &&
        mount -t proc proc proc && exec chroot . "$@" """
    unshare = ["unshare", "--mount", "--net", "--pid", "--kill-child"]
    variables = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/tmp"}
    return run(*unshare, "sh", "-c", script, "sh", *command, cwd=root, env=variables)


def test_the_image_asks_for_packages_that_suit_its_base(image):
    (glibc,) = re.findall(r"CONDA_OVERRIDE_GLIBC=(\S+)", DOCKERFILE)
    assert in_image(image, "getconf", "GNU_LIBC_VERSION") == f"glibc {glibc}\n"


@pytest.mark.parametrize("mode", ["ps", "allreduce"])
def test_the_image_trains(image, mode):
    flags = ["--model", "mlp", "--workers", "2", "--steps", "4", "--mode", mode, "--json"]
    (result,) = json.loads(in_image(image, "gradsync", "train", *flags))["runs"]
    assert (result["mode"], result["status"]) == (mode, "ok")
    assert result["wire_library"] == {"ps": "gRPC", "allreduce": "MPI"}[mode]
