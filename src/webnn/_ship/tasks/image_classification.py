"""The task image-classification."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps, UnidentifiedImageError

from ..._errors import ValidationError
from ..._graph.nodes import Value
from ..._operators.builder import Builder
from ..networks import open_network
from ..pretrained import load_config, running
from ..processing import computed, inline
from ..repository import Repository
from ..task import Comparison, Conversion, Sample, Task
from .image_steps import find_steps, load_processor, processed
from .labels import DIFFERENCE, Labels


class ImageClassification(Task):
    name = "image-classification"
    modules = ("pictures", "resampling", "labels", name)
    difference_is = DIFFERENCE

    def __init__(self, repository: Repository) -> None:
        super().__init__(repository)
        self._labels, self._processor = Labels(load_config(repository)), load_processor(repository)
        self._steps = find_steps(repository, self._processor)

    def convert(self) -> Conversion:
        self._network = open_network(self.repository, "AutoModelForImageClassification", ["logits"])
        example = {"pixel_values": processed(self._processor, sample_picture())}
        with running(self.repository):
            self._network.run(example)
        graph, b = self._network.graph(example), Builder[Value]()
        pixels = Value((1, *self._steps.crop, 3), "uint8")
        values = b.to(self._steps.normalized(b, pixels), graph.inputs["pixel_values"].data_type)
        (logits,) = inline(b, graph, {"pixel_values": values}).values()
        whole = b.finish({"pixels": pixels}, {"scores": self._labels.scores(b, logits)})
        return Conversion({None: whole}, self._steps.settings() | {"labels": self._labels.names}, self._network.origin)

    def samples(self, given: Sequence[str]) -> list[Sample]:
        files = {name: _read(name) for name in given} or _drawn()
        return [Sample(name, content, {"topK": len(self._labels.names)}) for name, content in files.items()]

    def compare(self, sample: Sample, result: Any) -> Comparison:
        assert isinstance(sample.input, bytes)
        with running(self.repository):
            logits = self._network.run({"pixel_values": processed(self._processor, _decoded(sample.input))})
        return self._labels.compare(result, computed(self._labels.scores, logits))


def _decoded(content: bytes) -> Image.Image:
    """Decode a picture as transformers' pipeline does: upright, and with any alpha channel dropped."""
    return ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")


def _read(name: str) -> bytes:
    try:
        _decoded(content := Path(name).read_bytes())
    except UnidentifiedImageError:
        raise ValidationError(f"--input {name} is not a picture") from None
    except (OSError, Image.DecompressionBombError) as error:
        raise ValidationError(f"--input {name} cannot be read: {getattr(error, 'strerror', None) or error}") from None
    return content


def sample_picture() -> Image.Image:
    """A sailing boat at sea, with the grain of a photograph."""
    sky = np.linspace([[70, 130, 210]], [[225, 235, 245]], 420)
    shades = sky + np.random.default_rng(0).normal(0, 3, (420, 640, 1))
    draw = ImageDraw.Draw(picture := Image.fromarray(shades.clip(0, 255).astype(np.uint8)))
    draw.rectangle((0, 310, 640, 420), "#1d5480")
    draw.polygon([(220, 300), (430, 300), (395, 335), (250, 335)], "#5b3420")
    draw.polygon([(325, 70), (325, 290), (420, 290)], "#fbfaf4")
    draw.polygon([(315, 100), (315, 290), (235, 290)], "#e8e2d2")
    draw.line((320, 55, 320, 300), "#33261c", 4)
    return picture


def _drawn() -> dict[str, bytes]:
    tall = sample_picture().crop((190, 0, 470, 420))
    tall.putalpha(Image.linear_gradient("L").resize(tall.size))
    files = {}
    for label, picture, kind in (
        ("a wide JPEG of a boat", sample_picture(), "JPEG"),
        ("a tall PNG with alpha", tall, "PNG"),
    ):
        picture.save(stream := io.BytesIO(), kind)
        files[label] = stream.getvalue()
    return files
