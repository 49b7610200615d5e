import shutil
import sys

import numpy as np
import onnx
import pytest
import torch

from calibration import samples
from calibration.reference import load_ranges, load_reference, predict_reference
from engines.build import build
from engines.onnx_precision import convert_to_fp16
from export import __main__ as command
from export.bundle import FILES, export_bundle
from models.serialization import load_network
from runtime import Tracker
from runtime.backends.factory import open_backend
from runtime.bundle import load_bundle
from runtime.errors import UserError
from runtime.synthetic import render_sequence
from tests.export.toy import Toy
from tests.fakes.gpu import fake_gpu
from tests.fixtures import FORMAT_1


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    directory = tmp_path_factory.mktemp("export") / "toy"
    assert export_bundle(Toy(), directory)
    return directory


@pytest.fixture
def directory(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "toy")


def read_files(directory):
    return {
        path.relative_to(directory): path.is_file() and path.read_bytes() for path in directory.rglob("*")
    }


def test_files_are_opset_13_and_ir_7_with_no_side_file(exported):
    assert sorted(path.name for path in exported.iterdir()) == sorted(FILES)
    for graph in load_bundle(str(exported)).graphs.values():
        model = onnx.load(graph.path)
        assert (model.opset_import[0].version, model.ir_version) == (13, 7)


def test_sensitive_paths_become_node_names(exported):
    sensitive = load_bundle(str(exported)).graphs["search"].sensitive
    assert "/norm/Pow" in sensitive["fp16"] and "/output_conv/Conv" not in sensitive["fp16"]
    assert "/output_conv/Conv" in sensitive["int8"] and "/output_conv/Conv_output_0" not in load_ranges(
        exported
    )


def test_squares_of_a_norm_never_pass_through_fp16(exported):
    nodes = onnx.load_from_string(convert_to_fp16(load_bundle(str(exported)).graphs["search"])).graph.node
    squares = next(node.output[0] for node in nodes if node.op_type == "Pow")
    assert [node.op_type for node in nodes if squares in node.input] == ["ReduceMean"]


@pytest.mark.parametrize("machine, precision", [("nano", "fp16"), ("orin", "int8"), ("desktop", "fp16")])
def test_another_kind_of_network_builds_and_tracks(exported, machine, precision):
    first, second = render_sequence(2, size=(320, 240))
    with fake_gpu(machine):
        assert build(load_bundle(str(exported)), precision) == precision
        with Tracker(str(exported)) as tracker:
            tracker.init(*first)
            tracker.update(*second[:2])
            assert tracker.gates.min() > 0


def test_up_to_date_bundle_is_not_rewritten(directory):
    inode = directory.stat().st_ino
    assert not export_bundle(Toy(), directory)
    assert directory.stat().st_ino == inode


def test_real_ranges_are_kept_until_the_weights_change(directory, pair_directory, monkeypatch):
    monkeypatch.setattr(samples, "SAMPLE_COUNT", 2)
    network, synthetic = Toy(), load_ranges(directory)
    assert export_bundle(network, directory, pair_directory)
    real = load_ranges(directory)
    assert real != synthetic

    network.tracking["search_area_factor"] += 0.1
    assert export_bundle(network, directory)
    assert (load_ranges(directory), load_bundle(str(directory)).tracking) == (real, network.tracking)

    network.stem.weight.data *= 2
    assert export_bundle(network, directory)
    assert load_ranges(directory) != real


def test_corrupt_bundle_is_repaired(directory, exported):
    (directory / "reference.npz").write_bytes(b"PK")
    assert export_bundle(Toy(), directory)
    assert (directory / "reference.npz").read_bytes() == (exported / "reference.npz").read_bytes()


def build_diverged_network():
    network = Toy()
    network.stem.bias.data[0] = torch.nan
    return network


@pytest.mark.parametrize(
    "network, message",
    [
        (lambda: Toy(lambda x: x.cummax(3)[0]), "cannot be exported.*cummax"),
        (lambda: Toy(lambda x: torch.nn.functional.group_norm(x, 2)), "InstanceNormalization node"),
        (lambda: Toy(lambda x: x + 50 * x.mean().item()), "differs from PyTorch"),
        (build_diverged_network, "NaN"),
    ],
    ids=["unknown operator", "lint", "frozen by tracing", "diverged"],
)
def test_rejected_network_changes_nothing_on_disk(directory, network, message):
    before = read_files(directory.parent)
    with pytest.raises(UserError, match=message) as caught:
        export_bundle(network(), directory)
    assert "\n" not in str(caught.value) and read_files(directory.parent) == before


def test_directory_with_other_files_is_not_replaced(directory):
    (directory / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="contains notes.txt"):
        export_bundle(Toy(), directory)
    assert (directory / "notes.txt").read_text() == "mine"


def test_command_names_the_bundle_after_the_weights(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("models.serialization.load_network", lambda path: Toy())
    monkeypatch.setattr(sys, "argv", ["export", "--weights", "runs/my run/best.safetensors"])
    command.main()
    assert "make engine MODEL='bundles/my run-best'" in capsys.readouterr().err
    sys.argv.append("--print-folder")
    command.main()
    assert load_bundle(capsys.readouterr().out.strip()).model == "toy"


def test_format_1_weights_export_to_graphs_that_match_their_old_bundle(tmp_path):
    export_bundle(load_network(FORMAT_1 / "dusiamie.safetensors"), tmp_path / "new")
    reference, predictions = load_reference(FORMAT_1 / "bundle"), []
    for directory in (tmp_path / "new", FORMAT_1 / "bundle"):
        with open_backend(load_bundle(str(directory)), "onnxruntime") as backend:
            predictions.append(list(predict_reference(backend, reference)))
    np.testing.assert_allclose(*predictions, atol=1e-4)


def test_format_1_bundle_keeps_its_real_ranges(tmp_path):
    directory = shutil.copytree(FORMAT_1 / "bundle", tmp_path / "old")
    assert not export_bundle(load_network(FORMAT_1 / "dusiamie.safetensors"), directory)
    assert read_files(directory) == read_files(FORMAT_1 / "bundle")
