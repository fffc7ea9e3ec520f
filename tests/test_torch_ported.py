"""Networks written for PyTorch run here, with their weights, after a change to their imports alone."""

from pathlib import Path

import numpy as np
import pytest
from export_support import chrome_with_webnn
from support import unavailable
from test_torch_habits import randomized

import webnn

try:
    import torch
except ImportError:
    unavailable("PyTorch is not installed")

THEIR_IMPORTS = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"
OUR_IMPORTS = "from webnn import nn, ops as torch, ops as F\n"
rng = np.random.default_rng(0)
# For each network, its dynamic input and inputs of two sizes.
NETWORKS = {
    "gpt": (
        ["batch", webnn.MLDynamicDimension("n", 1, 16)],
        [rng.integers(0, 50, shape) for shape in ((2, 7), (1, 16))],
    ),
    "unet": (
        ["batch", 1, "h", "w"],
        [np.float32(rng.normal(size=shape)) for shape in ((2, 1, 16, 16), (1, 1, 13, 19))],
    ),
}


def both(name):
    source = (Path(__file__).parent / f"data/networks/{name}.py").read_text(encoding="utf-8")
    theirs, ours = {}, {}
    exec(source, theirs)
    exec(source.replace(THEIR_IMPORTS, OUR_IMPORTS), ours)
    original = theirs["Network"]()
    buffers = {name: x.clone() for name, x in original.named_buffers() if name.endswith("visible")}
    randomized(original).load_state_dict(buffers, strict=False)
    ported = ours["Network"]().eval()
    assert isinstance(ported, webnn.nn.Module)
    return original, ported.load_state_dict(original.state_dict())


@pytest.mark.parametrize("name", NETWORKS)
def test_a_ported_network_agrees(context, name):
    (original, ported), (shape, inputs) = both(name), NETWORKS[name]
    with webnn.use(context):
        any_size = webnn.function(ported).concrete(webnn.MLOperandDescriptor(shape, inputs[0].dtype))
    for x in inputs:
        expected = original(torch.from_numpy(x)).detach().numpy()
        for run in (ported, webnn.function(ported), any_size):
            np.testing.assert_allclose(run(webnn.tensor(x, context=context)).numpy(), expected, 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_ported_network_agrees_in_a_browser(name, tmp_path):
    (original, ported), (shape, inputs) = both(name), NETWORKS[name]
    any_size = webnn.function(ported).concrete(webnn.MLOperandDescriptor(shape, inputs[0].dtype))
    with chrome_with_webnn() as chrome, chrome.tab(tmp_path) as tab:
        webnn.export_js(any_size, tmp_path, limits=chrome.limits())
        results = tab.run_each([dict.fromkeys(any_size.graph.inputs, x) for x in inputs], "/model.mjs", backend="webnn")
    for x, result in zip(inputs, results, strict=True):
        np.testing.assert_allclose(result["output"], original(torch.from_numpy(x)).detach(), 1e-4, 1e-4)


def test_the_ported_gpt_generates_the_same_tokens():
    (original, ported), prompt = both("gpt"), NETWORKS["gpt"][1][0]
    assert ported.generate(webnn.tensor(prompt), 12).tolist() == original.generate(torch.tensor(prompt), 12).tolist()
