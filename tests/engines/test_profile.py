import pytest

from engines.profile import profile_layers
from runtime.bundle import load_bundle

BUNDLE = load_bundle("dusiamie")


def test_onnxruntime_layers_are_named_after_the_graph():
    pytest.importorskip("onnxruntime")
    layers = dict(profile_layers(BUNDLE, "fp32", "onnxruntime"))
    assert any("Softmax" in name for name in layers) and sum(layers.values()) > 0
