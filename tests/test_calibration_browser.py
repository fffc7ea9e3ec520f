"""Calibrated graphs in Chromium, on WebNN and on the fallback."""

import pytest
from calibration_support import NETWORKS, batches, built, error, resnet, samples
from export_support import chrome_with_webnn, legalized

import webnn
from webnn._export.limits import read_target


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A tab and a folder for each network, with the feeds and the results of the reference back end."""
    folder, feeds = tmp_path_factory.mktemp("calibrated"), {"x": samples(3, 3, 16, 16)}
    with chrome_with_webnn() as chrome, chrome.tab(folder) as tab, webnn.create_context(device="reference") as context:
        yield tab, folder, context, feeds


@pytest.mark.parametrize("network", NETWORKS)
def test_both_back_ends_agree_with_the_reference(site, network):
    tab, folder, context, feeds = site
    graph = built(context, network)
    small = webnn.quantize(graph, calibration=batches())
    webnn.export_js(small, folder / "site", fallback=True)
    expected, exact = (context.compute(x, feeds)["y"] for x in (small, graph))
    for backend in ("webnn", "wasm"):
        result = tab.run(feeds, f"/site/model.mjs?{network.__name__}", backend=backend)["y"]
        # Integer kernels may break a tie the other way. That must cost less than quantization itself has.
        assert error(result, expected) < error(expected, exact), backend


def test_convolutions_get_the_form_that_chromium_fuses(cpu):
    graph = built(cpu, resnet)
    for model, layout in ((graph, "nchw"), (webnn.quantize(graph, calibration=batches()), "nhwc")):
        nodes = legalized(model, read_target(None)).graph.nodes
        convolutions = [node for node in nodes if node.op == "conv2d"]
        assert [node.options["input_layout"] for node in convolutions] == [layout] * 3
    quantized = {node.inputs[0] for node in nodes if node.op == "quantize_linear"}
    assert all(node.output in quantized for node in convolutions)
