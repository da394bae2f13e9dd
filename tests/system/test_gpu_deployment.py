"""What the compose override and the Slurm script ask for when there are GPUs. No job is run."""

import json
import os

import pytest
from support import GRADSYNC, ROOT, run


def test_the_compose_override_gives_workers_gpus_and_trains_on_them():
    files = ["--file", ROOT / "deploy/compose.yaml", "--file", ROOT / "deploy/compose.gpu.yaml"]
    merged = run("docker-compose", *files, "--profile", "*", "config", "--format", "json")
    services = json.loads(merged)["services"]
    (device,) = services["worker"]["deploy"]["resources"]["reservations"]["devices"]
    assert device["driver"] == "nvidia"
    assert services["train"]["environment"]["FLAGS"].startswith("--device cuda")
    images = {service["image"] for service in services.values()}
    assert {image for image in images if image.startswith("gradsync")} == {"gradsync:cuda"}


@pytest.mark.parametrize(
    ("variables", "program", "device"),
    [({}, "build/gradsync", "auto"), ({"SLURM_GPUS_PER_NODE": "4"}, "build/cuda/gradsync", "cuda")],
)
def test_the_slurm_script_follows_the_request_for_gpus(tmp_path, variables, program, device):
    (tmp_path / program).parent.mkdir(parents=True)
    (tmp_path / program).write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / program).chmod(0o755)
    environment = {"PATH": os.defpath, "SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "1"}
    words = run("sh", ROOT / "deploy/compare.sbatch", cwd=tmp_path, env=environment | variables)
    assert f"--device {device} " in words


@pytest.mark.parametrize(
    ("present", "workload", "chosen"),
    [
        ("bin build build/cuda", "-- python train.py", "bin"),
        ("build build/cuda", "-- python train.py", "build/cuda"),
        ("build", "-- python train.py", "build"),
        ("bin", "--profile vgg16", "bin"),
        ("bin build build/cuda", "--model mlp", "build/cuda"),
        ("bin build", "--model mlp", "bin"),
        ("build", "--model mlp", ""),
    ],
)
def test_the_slurm_script_finds_a_program_that_can_do_the_job(tmp_path, present, workload, chosen):
    for folder in present.split():
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "gradsync").write_text(f"#!/bin/sh\necho {folder}\n")
        (tmp_path / folder / "gradsync").chmod(0o755)
    environment = {"PATH": f"{tmp_path}/bin:{os.defpath}", "SLURM_CPUS_PER_TASK": "1"}
    environment["SLURM_GPUS_PER_NODE"] = "4"
    script = ["sh", ROOT / "deploy/compare.sbatch", *workload.split()]
    assert run(*script, cwd=tmp_path, env=environment, status=0 if chosen else 2).strip() == chosen


@pytest.mark.parametrize(
    "workload", ["--model mlp", "--profile vgg16", "--profile=vgg16", "-- true --profile x"]
)
def test_the_slurm_script_gives_only_flags_that_the_workload_takes(tmp_path, workload):
    environment = {"PATH": os.defpath, "GRADSYNC": "echo", "SLURM_CPUS_PER_TASK": "1"}
    script = ["sh", ROOT / "deploy/compare.sbatch", "--dry-run", *workload.split()]
    words = run(*script, env=environment).replace("--hostfile slurm", "").split()
    assert "(planned)" in run(GRADSYNC, *words, cwd=tmp_path)
    assert ("--threads" in words) == (not workload.startswith("--profile"))
