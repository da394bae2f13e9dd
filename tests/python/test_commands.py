"""train, compare and profile, with a script as the worker."""

import json
import shlex
import sys

import pytest
from jobs import EXAMPLES, GRADSYNC, MODES, PROGRAMS, ROOT, gradsync, python, result_of, run

ENDLESS = """
    import atexit, time
    gradsync.init()
    atexit.register(print, "went on")
    gradient = np.ones(250_000, np.float32)
    while True:
        time.sleep(0.02)
        gradsync.average_(gradient)
        gradsync.end_step()"""


@pytest.mark.parametrize("mode", MODES)
def test_collectives(mode):
    done = gradsync(f"train --workers 3 --mode {mode}", sys.executable, PROGRAMS / "collectives.py")
    assert done.stderr.count("all agree") == 3


def test_compare_stops_a_script_and_counts_its_steps(tmp_path):
    flags = f"compare --workers 2 --servers colocated,1 --repeats 1 --steps 6 --out {tmp_path}"
    done = gradsync(flags, *python(ENDLESS))
    assert "steps/s" in done.stdout
    assert "samples/s" not in done.stdout
    assert "] went on" not in done.stderr
    assert "Steps/s" in (tmp_path / "report.html").read_text()
    result = json.loads((tmp_path / "result.json").read_text())
    assert [each["id"] for each in result["runs"]] == ["ps-2w", "ps-2w-1s", "allreduce-2w"]
    assert len(result["verdicts"]) == 1
    for each in result["runs"]:
        assert each["step_seconds"] == pytest.approx(1 / each["steps_per_second"])
        assert each["compute_seconds"] >= 0.02
        assert each["efficiency"] > 0
        assert each["samples_per_second"] == 0
        assert each["gradient_bytes"] == 1e6
        assert each["bytes_sent_per_step"] == pytest.approx(1e6, rel=0.01)


def test_result_runs_again_from_its_command_line_and_its_config(tmp_path):
    words = ["a,b", "", "a,b", "--help", "it's"]
    code = f"import sys; assert sys.argv[1:] == {words}; gradsync.init(); gradsync.end_step()"
    result = result_of("train --workers 1 --batch-size 5", *python(code), *words, cwd=tmp_path)
    first = result["runs"][0]
    assert first["samples_per_second"] == pytest.approx(5 * first["steps_per_second"])
    (tmp_path / "job.json").write_text(json.dumps(first["config"]))
    _, command, *rest = shlex.split(result["command_line"])
    for flags in [rest, ["--config", tmp_path / "job.json"]]:
        again = json.loads(run(GRADSYNC, command, "--json", *flags).stdout)
        assert again["runs"][0]["config"] == first["config"]


def test_cpp_program_is_compared():
    result = result_of("compare --workers 2 --repeats 1", ROOT / "build/examples/regression")
    assert [each["algorithm"] for each in result["runs"]] == ["", "ring"]
    assert all(each["gradient_bytes"] == 4000 for each in result["runs"])


def test_script_that_marks_too_few_steps_is_told():
    flags = "compare --workers 1 --mode ps --repeats 1"
    assert "without a step to time" in gradsync(flags, *python("gradsync.init()"), status=1).stderr
    code = "gradsync.init(); gradsync.end_step(); gradsync.end_step()"
    shown = gradsync(flags + " --compression fp16", *python(code)).stdout
    assert "ended after 2 of the 8 steps" in " ".join(shown.split())
    assert "--compression fp16 was not applied" in shown


def test_flags_override_the_script_and_the_result_says_what_was_in_force(tmp_path):
    flags = "train --workers 2 --overlap full --compression bf16"
    ours = result_of(flags, sys.executable, EXAMPLES / "cnn.py")["runs"][0]
    assert (ours["overlap"], ours["compression"], ours["parameters"]) == ("full", "bf16", 42634)
    # Two bytes for each parameter, and the ranks' status sum of the step.
    assert 0 <= ours["bytes_sent_per_step"] - 2 * 42634 < 1200

    clipping = "nn.utils.clip_grad_norm_(model.parameters(), 1); optimizer.step()"
    script = tmp_path / "clips.py"
    script.write_text((EXAMPLES / "cnn.py").read_text().replace("optimizer.step()", clipping))
    clipped = result_of("train --workers 1 --overlap full", sys.executable, script)["runs"][0]
    assert clipped["overlap"] == "backward"
    assert [warning["code"] for warning in clipped["warnings"]] == ["not_applied"]


def test_profile_has_each_layer_once_in_the_order_of_use(tmp_path):
    flags = f"profile --batch-size 8 --out {tmp_path}"
    profile = result_of(flags, sys.executable, EXAMPLES / "transformer.py")
    assert (profile["model"], profile["batch_size"]) == ("LanguageModel", 8)
    assert profile["overlap"] == "full"
    layers = profile["layers"]
    assert [layer["name"] for layer in layers[:4]] == [
        "(outside the model)",
        "words",
        "positions",
        "encoder.layers.0.self_attn",
    ]
    assert sum(sum(layer["elements"]) for layer in layers) == 4_224_000
    assert all(layer["forward_ms"] > 0 and layer["update_ms"] > 0 for layer in layers[1:4])
    assert sum(layer["backward_ms"] for layer in layers) > 0


def test_script_with_two_models_marks_its_own_steps(tmp_path):
    code = """
        import time, torch, gradsync.torch
        gradsync.init()
        models = critic, maker = torch.nn.Linear(100, 1), torch.nn.Linear(100, 100)
        optimizers = [torch.optim.SGD(model.parameters()) for model in models]
        for optimizer, model in zip(optimizers, models):
            gradsync.torch.DistributedOptimizer(optimizer, model)
        while True:
            for optimizer, x in zip(optimizers, [torch.ones(100), maker(torch.ones(100))]):
                time.sleep(0.05)
                critic(x).backward()
                optimizer.step()
            gradsync.end_step()"""
    layers = result_of(f"profile --steps 4 --out {tmp_path}", *python(code))["layers"]
    assert sum(sum(layer["elements"]) for layer in layers) == 101 + 10_100
    assert sum(layer["forward_ms"] + layer["backward_ms"] for layer in layers) >= 100
    flags = "compare --workers 1 --mode ps --repeats 1 --steps 3"
    assert result_of(flags, *python(code))["runs"][0]["step_seconds"] >= 0.1


def test_compiled_model_is_compiled_once_and_runs_as_backward(tmp_path):
    code = """
        import torch, gradsync.torch
        gradsync.init()
        torch._dynamo.config.error_on_recompile = True
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
        optimizer = torch.optim.SGD(model.parameters())
        gradsync.torch.DistributedOptimizer(optimizer, model, overlap="full")
        model = torch.compile(model, backend="aot_eager", fullgraph=True)
        while True:
            optimizer.zero_grad()
            model(torch.ones(4)).backward()
            optimizer.step()"""
    done = gradsync(f"profile --json --out {tmp_path}", *python(code))
    assert done.stderr.count("UserWarning: the script uses torch.compile") == 1
    profile = json.loads(done.stdout)
    assert profile["overlap"] == "backward"
    assert [layer["forward_ms"] > 0 for layer in profile["layers"]] == [False, False, True]


def test_replay_keeps_the_recorded_overlap_and_shows_what_full_would_gain(tmp_path):
    profile = result_of(f"profile --out {tmp_path}", sys.executable, EXAMPLES / "ddp.py")
    assert [layer["name"] for layer in profile["layers"][1:]] == ["0", "2", "4"]
    assert "batch_size" not in profile

    replay = [GRADSYNC, "compare", "--profile", tmp_path / "profile.json", "--workers", 2]
    shown = run(*replay, "--out", tmp_path / "out").stdout
    assert "With --overlap full" in shown
    assert "With --overlap full" in (tmp_path / "out/report.html").read_text()
    result = json.loads((tmp_path / "out/result.json").read_text())
    assert [each["overlap"] for each in result["runs"]] == ["backward"] * 2
    assert [each["overlap"] for each in result["with_full_overlap"]] == ["full"] * 2
    assert result["verdicts"][0]["runs"] == [each["id"] for each in result["runs"]]

    given = json.loads(run(*replay, "--overlap", "none", "--dry-run", "--json").stdout)
    assert (given["runs"][0]["overlap"], given["with_full_overlap"]) == ("none", [])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --", "give a program after --"),
        ("train python train.py", "A program to run follows --"),
        ("train -- train.py", "put python before it"),
        ("train --model mlp -- true", "either a program or --model"),
        ("train --steps 3 -- true", "--steps has no meaning for a program"),
        ("compare --lr 1 -- true", "--lr has no meaning for a program"),
        ("train --baseline 3 -- true", "needs --batch-size"),
        ("train --directory absent -- true", "is not a folder"),
        ("train --directory .", "--directory is the working directory of a program"),
        ("bench -- true", "bench runs no program"),
    ],
)
def test_bad_usage(line, message):
    assert message in run(GRADSYNC, *line.split(), status=2).stderr
