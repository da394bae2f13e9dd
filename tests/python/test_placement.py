"""What the gradsync command gives a script's ranks: GPUs, here the test double's, and a network."""

import json
import os
import re

import pytest
from jobs import GRADSYNC, MODES, ROOT, gradsync, python, result_of, run

# It takes its GPU as scripts do. Keys on a GPU open it, and under allreduce connect NCCL.
ON_A_GPU = """
    import os
    from gradsync import _job, _keys
    gradsync.init()
    gpu = int(os.environ["LOCAL_RANK"])
    assert gradsync.local_rank() == gpu
    print(f"rank {gradsync.rank()} has GPU {gpu}")
    _keys.Group(_job.current(), [_keys.Spec("weights", (8,), "float32")], gpu)
    _job.current().gpu = None  # PyTorch would time the steps, but cannot use the double."""
STEPS = """
    gradsync.init()
    for _ in range(4):
        gradsync.average(np.ones(8))
        gradsync.end_step()"""
SHOW_VARIABLES = """
    import json, os
    print("seen", json.dumps(dict(os.environ)))
    gradsync.init()"""


def with_gpus(count, **variables):
    own = {k: v for k, v in os.environ.items() if not k.startswith(("NCCL_", "GLOO_", "CUDA_"))}
    return own | {
        "LD_LIBRARY_PATH": str(ROOT / "build/tests/gpu/double"),
        "GPU_DOUBLE_GPUS": str(count),
        "OMPI_MCA_accelerator": "null",  # Open MPI's plug-ins for CUDA would load the double too.
        **variables,
    }


def warnings_of(one_run):
    return {each["code"]: each for each in one_run["warnings"]}


def variables_of_last_rank(flags, environment):
    shown = gradsync(f"train --workers 2 {flags}", *python(SHOW_VARIABLES), env=environment).stderr
    return json.loads(re.search(r"\[rank 1\] seen (.*)", shown)[1])


def test_compare_shares_one_gpu_and_says_that_this_distorts():
    result = result_of("compare --repeats 1 --steps 4", *python(ON_A_GPU + STEPS), env=with_gpus(1))
    assert [each["id"] for each in result["runs"]] == ["ps-2w", "allreduce-2w"]
    for each in result["runs"]:
        assert (each["status"], each["device"]) == ("ok", "cuda")
        assert warnings_of(each)["shared_gpu"]["distorts"]
    assert "shared_gpu" not in warnings_of(result["baseline"])


# The double's NCCL cannot cross the lab's network namespaces.
@pytest.mark.parametrize("place", ["--mode allreduce --algorithm nccl", "--mode ps --link 1gbit"])
def test_workers_take_too_few_gpus_in_turn(place):
    flags = f"train --workers 3 {place}"
    shown = gradsync(flags, *python(ON_A_GPU), env=with_gpus(2)).stderr
    assert sorted(re.findall(r"rank (\d) has GPU (\d)", shown)) == [
        ("0", "0"),
        ("1", "1"),
        ("2", "0"),
    ]


def test_bench_sums_by_nccl_on_a_shared_gpu():
    flags = "--device cuda --mode allreduce --workers 2 --sizes 4KiB --repeats 1 --json"
    (only,) = json.loads(run(GRADSYNC, "bench", *flags.split(), env=with_gpus(1)).stdout)["runs"]
    assert only["algorithm"] == "nccl"
    assert "shared_gpu" in warnings_of(only)


@pytest.mark.parametrize(("device", "expected"), [("auto", set()), ("cuda", {"not_applied"})])
def test_a_cpu_script_beside_a_gpu_is_not_said_to_share_it(device, expected):
    flags = f"train --workers 2 --mode ps --device {device}"
    (only,) = result_of(flags, *python(STEPS), env=with_gpus(1))["runs"]
    assert only["device"] == "cpu"
    assert warnings_of(only).keys() & {"shared_gpu", "not_applied"} == expected


@pytest.mark.parametrize(
    ("gpus", "device", "warnings"), [(1, "auto", 1), (2, "auto", 0), (1, "cuda", 0), (1, "cpu", 0)]
)
def test_local_ranks_repeat_unasked_only_with_a_warning(gpus, device, warnings):
    flags = f"train --workers 2 --mode ps --device {device}"
    shown = gradsync(flags, "false", env=with_gpus(gpus), status=1).stderr
    assert shown.count("local ranks repeat; give --device cpu") == warnings


def test_device_cpu_hides_the_gpus_and_keeps_the_local_ranks():
    seen = variables_of_last_rank("--mode ps --device cpu", with_gpus(1))
    assert (seen["CUDA_VISIBLE_DEVICES"], seen["LOCAL_RANK"]) == ("", "1")


@pytest.mark.parametrize("command", ["train", "compare", "profile"])
def test_device_cuda_without_a_gpu_is_refused_before_anything_starts(command, tmp_path):
    options = {"env": with_gpus(0), "status": 2, "cwd": tmp_path}
    done = gradsync(f"{command} --device cuda", "touch", "started", **options)
    assert re.search("--device cuda: .*no CUDA-capable device", done.stderr)
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize("mode", MODES)
def test_the_flags_steer_nccl_before_the_script_can_start_it(mode):
    flags = f"--mode {mode} --interface 127.0.0.0/8 --transport tcp"
    seen = variables_of_last_rank(flags, with_gpus(2, NCCL_SOCKET_IFNAME="ib0"))
    assert (seen["NCCL_SOCKET_IFNAME"], seen["GLOO_SOCKET_IFNAME"]) == ("=lo", "lo")
    assert (seen["NCCL_NET"], seen["NCCL_P2P_DISABLE"]) == ("Socket", "1")


def test_init_steers_nccl_at_once_or_says_that_it_is_too_late():
    # PyTorch for CPUs has no NCCL, so a stand-in tells whether the process group has started it.
    code = """
        import ctypes, sys
        from unittest import mock
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_char_p
        torch = sys.modules["torch"] = mock.Mock()
        dist = sys.modules["torch.distributed"] = torch.distributed
        dist.get_rank.return_value, dist.get_world_size.return_value = 0, 1
        dist.get_backend_config.return_value = "cpu:gloo,cuda:nccl"
        dist.distributed_c10d._world.pg_map = [dist.group.WORLD]
        has_started = dist.group.WORLD._get_backend.return_value._is_initialized
        for has_started.return_value in [True, False, True]:
            try:
                gradsync.init(interface="lo", transport="tcp")
            except gradsync.Error as error:
                print(error)
            print(getenv(b"NCCL_SOCKET_IFNAME"), getenv(b"NCCL_NET"))
            gradsync.shutdown()"""
    refusal, *settings = run(*python(code), env=with_gpus(1)).stdout.splitlines()
    assert "call gradsync.init() before the process group is first used" in refusal
    assert settings == ["None None", "b'=lo' b'Socket'", "b'=lo' b'Socket'"]


def test_each_worker_is_pinned_to_the_socket_of_its_gpu(tmp_path):
    # In a made-up /sys each CPU is a socket, and the GPUs hang on them in reverse.
    cpus = sorted(os.sched_getaffinity(0))[:2]
    for gpu, cpu in enumerate(reversed(cpus)):
        device = tmp_path / f"bus/pci/devices/0000:0{gpu}:00.0"
        device.mkdir(parents=True)
        (device / "local_cpulist").write_text(f"{cpu}\n")
    with_that_sys = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /sys && exec "$@"', tmp_path]
    train = ["taskset", "-c", ",".join(map(str, cpus)), GRADSYNC, "train", "--mode", "ps", "--"]
    code = "import os; print('CPUs', os.sched_getaffinity(0)); gradsync.init()"
    shown = run(*with_that_sys, *train, *python(code), env=with_gpus(len(cpus))).stderr
    for rank, cpu in enumerate(reversed(cpus)):
        assert f"[rank {rank}] CPUs {{{cpu}}}" in shown
