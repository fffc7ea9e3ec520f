"""The zoo: models of the kinds that people bring, in the forms that they bring them. `make_zoo.py` writes the files."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import peers
from workloads import Feeds

FOLDER = peers.MODELS / "zoo"


@dataclass(frozen=True)
class Variant:
    architecture: str
    exporter: Literal["TorchScript", "dynamo"]
    sizes: Literal["fixed", "dynamic"]
    batch: int = 1
    precision: Literal["float32", "float16", "int8 dynamic", "int8 QDQ", "int8 QOperator"] = "float32"

    @property
    def title(self) -> str:
        batch = [f"batch {self.batch}"] if self.batch > 1 else []
        precision = [] if self.precision == "float32" else [self.precision]
        return f"{', '.join([self.architecture, *precision, *batch])} ({self.exporter}, {self.sizes})"

    @property
    def name(self) -> str:
        """The stem of its files."""
        return "_".join(re.findall("[a-z0-9]+", self.title.lower()))


VARIANTS = [
    # Text.
    Variant("DistilBERT", "TorchScript", "dynamic"),
    Variant("DistilBERT", "TorchScript", "dynamic", precision="int8 dynamic"),
    Variant("BERT", "dynamo", "dynamic", batch=8),
    Variant("BERT", "TorchScript", "dynamic", precision="float16"),
    Variant("T5 encoder", "TorchScript", "dynamic"),
    Variant("GPT-2 step", "TorchScript", "dynamic"),
    Variant("Llama step", "dynamo", "dynamic"),
    # Vision.
    Variant("ResNet-50", "TorchScript", "fixed"),
    Variant("ResNet-50", "TorchScript", "fixed", precision="int8 QDQ"),
    Variant("ResNet-50", "TorchScript", "fixed", precision="int8 QOperator"),
    Variant("ResNet-18", "dynamo", "fixed", precision="float16"),
    Variant("MobileNetV2", "dynamo", "dynamic", batch=8),
    Variant("MobileNetV2", "TorchScript", "fixed", precision="int8 QDQ"),
    Variant("EfficientNet", "dynamo", "fixed"),
    Variant("ConvNeXt", "TorchScript", "fixed"),
    Variant("DINOv2", "dynamo", "fixed"),
    Variant("ViT", "TorchScript", "fixed", precision="int8 dynamic"),
    Variant("Swin", "TorchScript", "fixed"),
    Variant("Perceiver", "TorchScript", "dynamic", batch=8),
    # Audio.
    Variant("wav2vec2", "TorchScript", "dynamic"),
    Variant("Whisper encoder", "dynamo", "fixed"),
    Variant("HiFi-GAN", "TorchScript", "dynamic"),
    Variant("LSTM", "TorchScript", "dynamic", batch=8),
    # Segmentation, detection and super-resolution.
    Variant("U-Net", "TorchScript", "dynamic"),
    Variant("SegFormer", "dynamo", "fixed"),
    Variant("YOLO", "TorchScript", "fixed"),
    Variant("YOLO", "TorchScript", "fixed", precision="int8 QDQ"),
    Variant("DETR", "dynamo", "fixed"),
    Variant("ESRGAN", "dynamo", "dynamic"),
]


class Model(NamedTuple):
    title: str
    data_type: str  # "float32", "float16" or "int8".
    path: Path
    feeds: Feeds


def models(only: str | None = None) -> Iterator[Model]:
    """Every model, or only those of one data type."""
    for variant in VARIANTS:
        data_type, path = variant.precision.split()[0], FOLDER / f"{variant.name}.onnx"
        if only in (None, data_type):
            with np.load(path.with_suffix(".npz")) as feeds:
                yield Model(variant.title, data_type, path, dict(feeds))
