"""What an image processor of transformers does to a picture.

Each processor reads its configuration in its own way. So the steps are found by watching it work, and then checked
against it on pictures of several shapes.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from transformers.image_processing_backends import PilBackend
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from ..._errors import NotSupportedError, listed
from ..._graph.data_types import Array
from ..._graph.nodes import Value
from ..._operators.builder import Builder
from ..pretrained import LOCAL, load_config, loading, processor_folder
from ..processing import computed
from ..repository import Repository

FILTERS = ("nearest", "box", "bilinear", "hamming", "bicubic", "lanczos")  # Those of `runtime/resampling.mjs`.

_SHAPES = ((97, 150), (613, 401), (64, 64), (40, 700))  # The height and width of trial pictures: first wide, then tall.


@dataclass(frozen=True)
class ImageSteps:
    """A resize and a crop of the centre. Each channel of the input is then a linear function of one colour."""

    size: tuple[int, int] | int | None  # The height and width, or the shortest edge, or None for no resize.
    filter: Image.Resampling
    crop: tuple[int, int]
    channels: list[int]
    scale: Array
    offset: Array

    def pixels(self, picture: Image.Image) -> Array:
        """What `runtime/pictures.mjs` gives the graph."""
        if isinstance(self.size, int):
            width, height = (self.size * edge // min(picture.size) for edge in picture.size)
        else:
            height, width = self.size or picture.size[::-1]
        top, left = (height - self.crop[0]) // 2, (width - self.crop[1]) // 2
        resized = picture.resize((width, height), self.filter)
        return np.array(resized.crop((left, top, left + self.crop[1], top + self.crop[0])))[None]

    def normalized(self, b: Builder[Value], pixels: Value) -> Value:
        """From bytes in the layout NHWC to the model's input."""
        x = b.cast(pixels, "float32")
        if self.channels != [0, 1, 2]:
            x = b.gather(x, b.array(np.array(self.channels, np.int32)), axis=3)
        return b.permuted(b.add(b.mul(x, b.array(self.scale)), b.array(self.offset)), [0, 3, 1, 2])

    def settings(self) -> dict[str, object]:
        return {"size": self.size, "filter": self.filter.name.lower(), "crop": self.crop}


class _Watched(PilBackend):  # type: ignore[misc]
    """Records each resize that a processor makes, when it is mixed in as that processor's last base class."""

    resizes: list[tuple[tuple[int, int], Image.Resampling]]

    def resize(self, image: Array, size: Any, resample: int | None = None, **options: Any) -> Array:
        result: Array = super().resize(image, size, resample, **options)
        self.resizes.append(
            (result.shape[1:], Image.Resampling(Image.Resampling.BILINEAR if resample is None else resample))
        )
        return result


def load_processor(repository: Repository) -> Any:
    folder, config = processor_folder(repository, "image processor"), load_config(repository)
    with loading("the image processor", repository):
        return AutoImageProcessor.from_pretrained(folder, config=config, backend="pil", **LOCAL)


def processed(processor: Any, picture: Image.Image) -> Array:
    return np.asarray(processor(picture, return_tensors="np")["pixel_values"], np.float32)


def find_steps(repository: Repository, processor: Any) -> ImageSteps:
    random = np.random.default_rng(0)
    pictures = [Image.fromarray(random.integers(0, 256, (*shape, 3), np.uint8)) for shape in _SHAPES]
    refusal = f"{type(processor).__name__} of {repository.address}"
    with loading("the image processor", repository):
        if not isinstance(processor, PilBackend) or list(processor(pictures[0])) != ["pixel_values"]:
            raise NotSupportedError(f"{refusal} does not give the model just one picture")
        results = [processed(processor, picture) for picture in pictures]
        if len({result.shape for result in results}) > 1 or results[0].ndim != 4:
            raise NotSupportedError(
                f"{refusal} gives no fixed size of picture; set do_center_crop, or a height and a width"
            )
        (size, chosen), (height, width) = _resize(processor, pictures[:2]), results[0].shape[2:]
        steps = ImageSteps(size, chosen, (height, width), *_colours(processor))
    if steps.filter.name.lower() not in FILTERS:
        raise NotSupportedError(f"{refusal} resizes with {steps.filter.name}, which is not one of {listed(FILTERS)}")
    for picture, expected in zip(pictures, results, strict=True):
        if np.abs(computed(steps.normalized, steps.pixels(picture)) - expected).max() > 1e-5 * np.abs(expected).max():
            raise NotSupportedError(
                f"{refusal} does more than resize to a size or a shortest edge, crop the centre and normalize"
            )
    return steps


def _resize(processor: Any, pictures: list[Image.Image]) -> tuple[tuple[int, int] | int | None, Image.Resampling]:
    watched = copy.copy(processor)
    watched.__class__, watched.resizes = type("Watched", (type(processor), _Watched), {}), []
    for picture in pictures:
        watched(picture)
    if not watched.resizes:
        return None, Image.Resampling.NEAREST
    (wide, chosen), (tall, _) = watched.resizes[0], watched.resizes[-1]
    return wide if wide == tall else min(wide), chosen


def _colours(processor: Any) -> tuple[list[int], Array, Array]:
    """The picture's channel that each of the model's follows, with the scale and the offset."""

    def centre(colour: tuple[int, ...]) -> Array:
        result = processed(processor, Image.new("RGB", (64, 64), colour))
        return result[0, :, result.shape[2] // 2, result.shape[3] // 2]

    black = centre((0, 0, 0))
    slopes = np.stack([centre(colour) - black for colour in ((255, 0, 0), (0, 255, 0), (0, 0, 255))]) / 255
    return np.abs(slopes).argmax(0).tolist(), slopes.sum(0), black
