"""What the compose override and the Slurm script ask for when there are GPUs. Nothing is run."""

import json
import os

import pytest
from support import ROOT, run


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
