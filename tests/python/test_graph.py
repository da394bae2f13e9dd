"""The graph model against an implementation that shares no code with it."""

import json
import os

import jobs
import pytest
import torch
from graph_reference import Graph, Training, read_safetensors

STEPS = 20
CLOSE = {"abs": 1e-4, "rel": 0}


class Workbench:
    """A generated graph, a cache of its own, and the model's first weights."""

    def __init__(self, folder, model):
        self.folder, self.model, self.graph = folder, model, Graph()
        self.graph.write(folder / "graph")
        self.result_of(f"train --workers 1 --steps 1 --lr 0 --out {folder}/out")
        self.weights = read_safetensors(next(folder.glob("out/checkpoints/*/model.safetensors")))

    def result_of(self, command):
        words = f"{command} --model graphsage --dropout 0 {self.model} --json --data".split()
        environment = os.environ | {"GRADSYNC_CACHE": str(self.folder / "cache")}
        done = jobs.run(jobs.GRADSYNC, *words, "graph", env=environment, cwd=self.folder)
        return json.loads(done.stdout)

    def reference(self, run=None):
        """Stale along the partition of `run`, if that is pipelined."""
        if run is None or run["pipeline"] == "off":
            return Training(self.graph, self.weights)
        owners = torch.zeros(len(self.graph.labels))
        name = f"{run['config']['partition']}-{run['workers']}*"
        (cached,) = self.folder.glob(f"cache/*/*/{name}")
        for index, part in enumerate(run["partition"]["parts"]):
            ids = read_safetensors(cached / f"part-{index}.safetensors")["ids"]
            owners[ids[: part["nodes"]]] = index
        return Training(self.graph, self.weights, owners, run["config"].get("smoothing", 0))


def losses_of(training, **options):
    return [training.step(**options) for _ in range(STEPS)]


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    # The middle layer takes the mean first, and the last one projects first.
    return Workbench(tmp_path_factory.mktemp("graph"), "--layers 3 --hidden 8")


@pytest.fixture(scope="module")
def sweep(bench):
    result = bench.result_of(
        f"compare --workers 2,3,4 --pipeline off,on --steps {STEPS} --repeats 1"
    )
    return {run["id"]: run for run in [result["baseline"], *result["runs"]]}


def test_one_process_matches_pytorch(bench, sweep):
    expected = losses_of(bench.reference())
    assert expected[-1] < 0.8 * expected[0]
    assert sweep["baseline"]["losses"] == pytest.approx(expected, **CLOSE)


@pytest.mark.parametrize("workers", [2, 3, 4])
@pytest.mark.parametrize("mode", jobs.MODES)
def test_exact_partitions_match_one_process(sweep, mode, workers):
    run = sweep[f"{mode}-{workers}w"]
    assert run["partition"]["cut_edges"] > 0
    assert run["losses"] == pytest.approx(sweep["baseline"]["losses"], **CLOSE)


@pytest.mark.parametrize("workers", [2, 3, 4])
@pytest.mark.parametrize("mode", jobs.MODES)
def test_pipelined_steps_match_a_simulation_of_the_staleness(bench, sweep, mode, workers):
    run = sweep[f"{mode}-{workers}w-pipeline-on"]
    assert run["losses"] == pytest.approx(losses_of(bench.reference(run)), **CLOSE)
    assert run["losses"] != pytest.approx(sweep["baseline"]["losses"], abs=1e-3)


@pytest.mark.parametrize("name", ["baseline", "ps-3w", "allreduce-4w-pipeline-on"])
def test_accuracy_is_that_of_the_best_validation_step_with_fresh_values(bench, sweep, name):
    run = sweep[name]
    training = bench.reference(run)
    looks = [(training.step(), training.accuracies())[1] for _ in range(STEPS)]
    best = max(looks, key=lambda accuracies: accuracies[0])
    assert run["best_step"] == looks.index(best) + 1
    assert [run["validation_accuracy"], run["test_accuracy"]] == pytest.approx(best)


def test_boundary_traffic_is_two_rows_for_each_shared_node_and_junction(sweep):
    for run in sweep.values():
        rows = max(p["boundary_nodes"] + p["shared_nodes"] for p in run["partition"]["parts"])
        assert run["boundary_bytes_per_step"] == 2 * rows * 8 * 4


@pytest.mark.parametrize("mode", jobs.MODES)
def test_smoothing_and_clipping_on_a_random_partition_without_evaluation(bench, mode):
    (run,) = bench.result_of(
        f"train --mode {mode} --workers 3 --partition random --pipeline on --smoothing 0.6 "
        f"--clip-norm 0.2 --eval-every 0 --steps {STEPS}"
    )["runs"]
    assert "test_accuracy" not in run
    assert run["losses"] == pytest.approx(losses_of(bench.reference(run), clip_norm=0.2), **CLOSE)


def test_one_layer_has_nothing_to_swap(tmp_path):
    shallow = Workbench(tmp_path, "--layers 1")
    (run,) = shallow.result_of(f"train --workers 2 --pipeline on --steps {STEPS}")["runs"]
    assert run["boundary_bytes_per_step"] == 0
    assert run["losses"] == pytest.approx(losses_of(shallow.reference()), **CLOSE)
