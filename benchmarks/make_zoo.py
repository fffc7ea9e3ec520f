"""Write the zoo into a folder: each model as NAME.onnx, with seeded random weights, and its feeds as NAME.npz."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from peers import quantize_static
from torch import Tensor, nn
from workloads import Feeds
from zoo import VARIANTS, Variant
from zoo_architectures import ARCHITECTURES, Network

OPSET = 18


@torch.no_grad()  # type: ignore[untyped-decorator]
def randomize(network: Network) -> None:
    """Make the weights like trained ones: no biases of 0 or gains of 1 to optimize away, and activations near 1."""
    module = network.module.eval()
    for parameter in module.parameters():
        if parameter.ndim == 1 or not parameter.any():
            parameter += 0.05 * torch.randn_like(parameter)

    def standardize(layer: nn.Module, _: object, output: Tensor) -> Tensor:
        """Layer-sequential unit-variance initialization (Mishkin and Matas, 2016)."""
        deviation = output.std()
        for parameter in layer.parameters():
            parameter /= deviation
        return output / deviation

    convolutions = nn.Conv1d, nn.Conv2d, nn.ConvTranspose1d, nn.ConvTranspose2d
    hooks = []
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.weight.uniform_(0.5, 1)
        elif type(layer) in convolutions:
            layer.reset_parameters()
            hooks.append(layer.register_forward_hook(standardize))
    module(*network.inputs.values())
    for hook in hooks:
        hook.remove()


def batch_of(x: Tensor, size: int) -> Tensor:
    """Copies of one input, each shifted by another amount, so that no two are equal."""
    return torch.cat([x.roll(index, -1) for index in range(size)])


def export(network: Network, variant: Variant, path: Path) -> None:
    axes = {name: {0: "batch", **network.axes.get(name, {})} for name in network.inputs}
    dynamic = variant.sizes == "dynamic"
    # torch.export takes a size of 1 as fixed.
    inputs = tuple(batch_of(x, 2 if dynamic else variant.batch) for x in network.inputs.values())
    common = {"input_names": [*axes], "opset_version": OPSET}
    if variant.exporter == "TorchScript":
        torch.onnx.export(network.module, inputs, path, dynamic_axes=axes if dynamic else None, dynamo=False, **common)
        return
    shapes = torch.export.ShapesCollection()
    for x, names in zip(inputs, axes.values(), strict=True):
        shapes[x] = dict.fromkeys(names, torch.export.Dim.DYNAMIC)
    dynamic_shapes = shapes.dynamic_shapes(network.module, inputs) if dynamic else None
    torch.onnx.export(
        network.module, inputs, path, dynamic_shapes=dynamic_shapes, external_data=False, verbose=False, **common
    )


def convert(source: Path, path: Path, precision: str, feeds: Feeds) -> None:
    """Lower the precision with onnxruntime's tools."""
    if precision == "float16":
        model = OnnxModel(convert_float_to_float16(onnx.load(source), keep_io_types=True))
        model.topological_sort()
        onnx.save(model.model, path)
    elif precision == "int8 dynamic":
        quantization.quantize_dynamic(source, path)
    else:
        quantize_static(source, path, [feeds], precision.removeprefix("int8 "))


def write(variant: Variant, folder: Path) -> None:
    torch.manual_seed(0)
    network, path = ARCHITECTURES[variant.architecture](), folder / f"{variant.name}.onnx"
    randomize(network)
    feeds = {name: batch_of(x, variant.batch).numpy() for name, x in network.inputs.items()}
    if variant.precision == "float32":
        export(network, variant, path)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            export(network, variant, source := Path(scratch, "float32.onnx"))
            convert(source, path, variant.precision, feeds)
    np.savez(path.with_suffix(".npz"), allow_pickle=False, **feeds)  # Written last, so it marks a complete model.


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for variant in VARIANTS:
        if not (folder / f"{variant.name}.npz").exists():
            print(variant.title, flush=True)
            write(variant, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
