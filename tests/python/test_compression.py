"""What travels under compression, for gradients that are not float32."""

import json

import pytest
from jobs import GRADSYNC, python, result_of, run

ELEMENTS = 200 * 200


def two_layers(first, second):
    """A script whose model has two weights of ELEMENTS each, of these types."""
    return python(f"""
        import torch, gradsync.torch
        gradsync.init()
        torch.manual_seed(0)
        types = torch.{first}, torch.{second}
        model = torch.nn.ModuleList(torch.nn.Linear(200, 200, False, dtype=t) for t in types)
        optimizer = torch.optim.SGD(model.parameters())
        optimizer = gradsync.torch.DistributedOptimizer(optimizer, model)
        for _ in range(8):
            optimizer.zero_grad()
            sum(f(torch.ones(200, dtype=t)).sum() for f, t in zip(model, types)).backward()
            optimizer.step()""")


@pytest.mark.parametrize(
    ("types", "in_force", "warnings"),
    [(("float64", "float32"), "fp16", []), (("bfloat16", "bfloat16"), "none", ["not_applied"])],
)
def test_every_gradient_travels_in_16_bits_and_the_result_says_why(types, in_force, warnings):
    ours = result_of("train --workers 2 --compression fp16", *two_layers(*types))["runs"][0]
    assert ours["bytes_sent_per_step"] == pytest.approx(2 * 2 * ELEMENTS, rel=0.02)
    assert ours["compression"] == in_force
    assert [each["code"] for each in ours["warnings"] if not each["distorts"]] == warnings


def test_replay_and_prediction_send_what_the_recorded_types_need(tmp_path):
    profile = result_of(f"profile --steps 4 --out {tmp_path}", *two_layers("bfloat16", "float64"))
    assert [layer["elements"] for layer in profile["layers"][1:]] == [[ELEMENTS]] * 2

    flags = "--workers 2 --mode allreduce --overlap backward --compression none,bf16 --json"
    for command in (["compare", "--steps", 4], ["predict", "--link", "1gbit"]):
        shown = run(
            GRADSYNC, *command, "--profile", tmp_path / "profile.json", *flags.split()
        ).stdout
        runs = json.loads(shown)["runs"]
        sent = [each["bytes_sent_per_step"] for each in runs]
        assert sent == pytest.approx([(2 + 8) * ELEMENTS, (2 + 2) * ELEMENTS], rel=0.02)
