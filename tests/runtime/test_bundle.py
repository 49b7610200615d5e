import json
import shutil

import pytest

from runtime import Tracker
from runtime.bundle import FORMAT, SHIPPED, load_bundle
from runtime.errors import UserError


@pytest.fixture
def directory(tmp_path):
    return tmp_path / shutil.copytree(str(SHIPPED / "dusiamie"), str(tmp_path / "my bundle"))


def test_bundle_of_a_newer_format_is_rejected(directory):
    manifest = json.loads((directory / "manifest.json").read_text())
    (directory / "manifest.json").write_text(json.dumps(dict(manifest, format=FORMAT + 1)))
    with pytest.raises(UserError, match=f"format {FORMAT + 1}.*upgrade"):
        load_bundle(str(directory))


@pytest.mark.parametrize("name", ["manifest.json", "search.onnx"])
def test_truncated_file_is_named_in_the_error(directory, name):
    (directory / name).write_bytes((directory / name).read_bytes()[:300])
    with pytest.raises(UserError, match=name + ".*on a workstation"):
        Tracker(str(directory), "onnxruntime")


def test_unknown_model_lists_the_shipped_ones():
    with pytest.raises(UserError, match="dusiamie"):
        load_bundle("dusiame")


def test_full_ddfnet_error_names_the_source_of_weights():
    with pytest.raises(UserError, match="train or import"):
        load_bundle("ddfnet")
