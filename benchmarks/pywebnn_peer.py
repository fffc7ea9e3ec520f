"""Runs in pywebnn's environment. For each line that it reads, it runs ResNet-50 and prints ten of the scores."""

from __future__ import annotations

import importlib
import sys

from resnet import PIXELS, resnet50

context = importlib.import_module("webnn").ML().create_context(accelerated=False)
graph = resnet50(context.create_graph_builder(), padding="pads")
for _ in sys.stdin:
    print(context.compute(graph, {"pixels": PIXELS})["scores"][0, :10].tolist(), flush=True)
