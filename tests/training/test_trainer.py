import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from calibration.reference import load_reference, predict_reference
from models.serialization import build_network, load_network
from models.torch_backend import TorchBackend
from runtime.errors import UserError
from runtime.sources import open_pair
from tests.fixtures import FORMAT_1
from training import trainer
from training.data.loader import generate_batches
from training.data.readers import read_corpus
from training.initialization import initialize_network
from training.losses import Objective
from training.recipe import SHIPPED, Recipe, Stage, load_recipe
from training.trainer import Trainer, measure_success

SMALL = {"crop": 96}


@pytest.fixture(scope="module")
def corpus(pair_directory):
    return read_corpus([pair_directory])


def build_small_network(model="dusiamie"):
    torch.manual_seed(0)
    return build_network(model, **SMALL)


def build_recipe(steps):
    return Recipe("dusiamie", (Stage("build_recipe", steps, {"*": 4e-3}, targets=3),))


def test_a_short_run_lowers_the_loss_and_tracks_better(corpus, pair_directory, tmp_path):
    pairs, network = [open_pair(pair_directory)], build_small_network()
    before = measure_success(network, pairs)
    run = Trainer(build_recipe(160), network, corpus, pairs, tmp_path, "")
    run.train()
    losses = [row["score"] + row["box"] for row in run.history if "box" in row]
    assert sum(losses[-5:]) < 0.8 * sum(losses[:5])
    assert measure_success(load_network(run.weights_path), pairs) > before + 5
    assert sum("success" in row for row in run.history) == trainer.VALIDATION_COUNT + 1
    assert {"curves.png", "preview.png", "checkpoint.pt"} < {path.name for path in tmp_path.iterdir()}


def test_a_killed_run_goes_on_from_its_checkpoint(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
    killed, save = (
        Trainer(build_recipe(6), build_small_network(), corpus, [], tmp_path, ""),
        Trainer._save_checkpoint,
    )

    def save_then_die(run, optimizers):
        save(run, optimizers)
        if run is killed and run.step == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "_save_checkpoint", save_then_die)
    with pytest.raises(KeyboardInterrupt):
        killed.train()
    resumed = Trainer(build_recipe(6), build_small_network(), corpus, [], tmp_path, "")
    torch.testing.assert_close(resumed.network.state_dict(), killed.network.state_dict())
    resumed.train()
    assert [row["step"] for row in resumed.history] == [1, 2, 3, 4, 5, 6]
    adam = torch.load(tmp_path / "checkpoint.pt")["optimizers"][-1]["state"]
    assert adam[0]["step"] == 6
    with pytest.raises(UserError, match="another OUTPUT="):
        Trainer(build_recipe(6), build_small_network(), corpus, [], tmp_path, "other data")


def test_a_seed_repeats_a_run(corpus, tmp_path):
    runs = [Trainer(build_recipe(2), build_small_network(), corpus, [], tmp_path / name, "") for name in "ab"]
    for run in runs:
        run.train()
    assert runs[0].history == runs[1].history


def get_component(name):
    """A branch's name, ``afm`` or ``efm`` for a fusion weight; else ``backbone`` or ``head``."""
    words = name.split(".")
    if words[0] == "fusion":
        return words[3] if words[2] == "branches" else words[2]
    return "backbone" if words[1] == "stages" else "head"


BRANCHES = ["TC", "EI", "SA", "OCC", "LR"]
TRAINED = [{"GEN", "backbone", "head"}, *({name} for name in BRANCHES), {"afm"}]
TRAINED.append({*BRANCHES, "GEN", "afm", "efm", "backbone", "head"})


@pytest.mark.parametrize("index", range(len(TRAINED)))
def test_each_ddfnet_stage_changes_what_the_paper_says_and_lowers_the_loss(
    corpus, tmp_path, monkeypatch, index
):
    stages, network = load_recipe("ddfnet-paper").stages, build_small_network("ddfnet-lite")
    for stage in stages[: index + 1]:
        network.configure(**stage.config)
    stage = replace(stage, steps=6, rates={pattern: 3 * rate for pattern, rate in stage.rates.items()})
    batch = next(generate_batches(corpus, stage, network, torch.device("cpu"), [0]))
    monkeypatch.setattr(trainer, "generate_batches", lambda *_: [batch] * stage.steps)
    before = {name: value.clone() for name, value in network.state_dict().items()}
    run = Trainer(Recipe("ddfnet-lite", (stage,)), network, corpus, [], tmp_path, "")
    run.train()
    changed = {
        get_component(name) for name, value in network.state_dict().items() if not value.equal(before[name])
    }
    assert changed == TRAINED[index]
    assert sum(Objective(network)(batch).values()) < run.history[0]["score"] + run.history[0]["box"]


@pytest.mark.parametrize("name", [path.stem for path in SHIPPED.glob("*.toml")])
def test_every_shipped_recipe_runs(name, pair_directory, tmp_path):
    recipe, corpus = load_recipe(name).scale_steps(1), read_corpus([pair_directory])
    corpus.clips.append(replace(corpus.clips[0], thermal=None))
    recipe = replace(recipe, stages=tuple(replace(stage, targets=2) for stage in recipe.stages))
    run = Trainer(
        recipe,
        build_small_network("dusiamie" if recipe.model == "dusiamie" else "ddfnet-lite"),
        corpus,
        [],
        tmp_path,
        "",
    )
    run.train()
    assert run.step == len(recipe.stages)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("step = 3", "step"),
        ("optimiser = 'adam'", "optimiser"),
        ("mix = { conditions = { fog = 1 } }", "fog"),
    ],
)
def test_a_bad_recipe_is_refused(tmp_path, line, words):
    stage = "[[stage]]\nname = 'a'\nsteps = 1\nrates = { '*' = 1e-3 }\n"
    (tmp_path / "r.toml").write_text(f"model = 'dusiamie'\n{stage}{line}")
    with pytest.raises(UserError, match=f"r.toml.*{words}"):
        load_recipe(str(tmp_path / "r.toml"))


def test_two_processes_fine_tune_weights_that_export_and_track(pair_directory, tmp_path):
    def command(*words):
        subprocess.run([sys.executable, "-m", *map(str, words)], check=True)

    launch = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29517"]
    command(*launch, "-m", "training", "--data", pair_directory, "--steps", 2, "--output", tmp_path / "mine")
    command("export", "--weights", tmp_path / "mine/mine.safetensors", "--output", tmp_path / "bundle")
    command("engines", "--model", tmp_path / "bundle", "--precision", "fp32")
    command(
        "runtime.track",
        "--video",
        pair_directory,
        "--model",
        tmp_path / "bundle",
        "--output",
        tmp_path / "b.txt",
    )
    assert len((tmp_path / "b.txt").read_text().splitlines()) == 24


def test_a_format_1_checkpoint_resumes_with_its_own_architecture(corpus, tmp_path):
    shutil.unpack_archive(FORMAT_1 / "run.zip", tmp_path / "run")
    recipe = Recipe("dusiamie", (Stage("short", 4, {"*.answer.*": 1e-3, "head.reduce.*": 1e-3}, targets=2),))
    run = Trainer(recipe, build_network("dusiamie"), corpus, [], tmp_path / "run", "")
    before = run.network.head.output_conv.weight.clone()
    assert (run.step, run.network.config["width"]) == (2, 16)
    run.train()
    assert not run.network.head.output_conv.weight.equal(before)
    assert torch.load(tmp_path / "run/checkpoint.pt")["optimizers"][-1]["state"][0]["step"] == 4


@pytest.mark.parametrize("change", ["recipe", "data"])
def test_changed_rates_or_data_are_not_taken_for_the_finished_run(corpus, tmp_path, change):
    recipe = build_recipe(1)
    Trainer(recipe, build_small_network(), corpus, [], tmp_path, "").train()
    if change == "recipe":
        recipe = replace(recipe, stages=(replace(recipe.stages[0], rates={"*": 1e-5}),))
    else:
        corpus = replace(corpus, clips=corpus.clips * 2)
    with pytest.raises(UserError, match=f"differs in its {change}"):
        Trainer(recipe, build_small_network(), corpus, [], tmp_path, "")


def test_a_rate_pattern_that_matches_nothing_is_refused(corpus, tmp_path):
    recipe = Recipe("dusiamie", (Stage("typo", 1, {"*.backbones.*": 0, "*": 1e-3}),))
    with pytest.raises(UserError, match="backbones.*matches no parameter"):
        Trainer(recipe, build_small_network(), corpus, [], tmp_path, "")


def test_widened_weights_start_with_the_same_predictions():
    path, recipe = FORMAT_1 / "dusiamie.safetensors", build_recipe(1)
    widened = initialize_network(replace(recipe, config={"width": 96, "depth": 4, "refiner_width": 16}), path)
    reference = load_reference(FORMAT_1 / "bundle")
    np.testing.assert_allclose(
        list(predict_reference(TorchBackend(widened), reference)), reference["prediction"], atol=1e-4
    )
    with pytest.raises(UserError, match="do not fit"):
        initialize_network(replace(recipe, config={"width": 32}), path)
