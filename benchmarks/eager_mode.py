"""Eager operators and traced functions."""

from __future__ import annotations

from collections.abc import Iterator

import classify
import numpy as np
from timing import compare

import webnn


def eager_mode(context: webnn.MLContext) -> Iterator[str]:
    import torch

    with webnn.use(context):
        function, x = webnn.function(lambda x: (x + np.ones(16)).relu()), np.linspace(-4, 4, 16, dtype=np.float32)
        graph = function.concrete(x).graph
        np.testing.assert_equal(function(x).numpy(), context.compute(graph, {"x": x})[0])
        comparison = compare(lambda: function(x), lambda: context.compute(graph, {"x": x}), rounds=40, calls=2000)
        yield comparison.row("16 elements, a traced function (peer: our `compute`)")

        ours, theirs = webnn.tensor(x), torch.tensor(x)
        np.testing.assert_equal((ours + ours).numpy(), (theirs + theirs).numpy())
        comparison = compare(lambda: ours + ours, lambda: theirs + theirs, rounds=40, calls=5000)
        yield comparison.row("16 elements, an eager add (peer: PyTorch)")

        resnet, pixels = classify.load(), webnn.tensor(np.random.default_rng(0).random((1, 3, 224, 224)))
        traced = webnn.function(resnet)
        np.testing.assert_allclose(resnet(pixels).numpy(), traced(pixels).numpy(), rtol=0, atol=1e-4)
        comparison = compare(lambda: resnet(pixels), lambda: traced(pixels), rounds=24, calls=3, pause=0.1)
        yield comparison.row("ResNet-18, eagerly (peer: traced)")
