"""Real photographs, from Debian's packages of wallpapers and of OpenCV's samples, as inputs for an ImageNet model."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from peers import TOOLS
from PIL import Image

FOLDER = TOOLS / "photographs"
# One picture of each scene. The other samples are drawings, scans and second views.
_SAMPLES = """aero1.jpg aloeL.jpg apple.jpg baboon.jpg basketball1.png board.jpg building.jpg butterfly.jpg
chicky_512.png ela_original.jpg fruits.jpg graf1.png home.jpg left.jpg leuvenA.jpg licenseplate_motion.jpg messi5.jpg
orange.jpg rubberwhale1.png smarties.png squirrel_cls.jpg stuff.jpg sudoku.png"""
_PACKAGES = {
    "lomiri-wallpapers-16.04": ["backgrounds/*_by_*.jpg"],
    "mate-backgrounds": ["backgrounds/mate/nature/*.jpg"],
    "opencv-doc": [f"doc/opencv-doc/examples/data/{name}" for name in _SAMPLES.split()],
}
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def photographs() -> list[Path]:
    """Download the packages once, without installing them. Without apt, raises `OSError` or `CalledProcessError`."""
    if not FOLDER.exists():
        with tempfile.TemporaryDirectory(dir=FOLDER.parent) as scratch:
            subprocess.run(["apt-get", "download", *_PACKAGES], cwd=scratch, check=True, capture_output=True)
            for package in Path(scratch).glob("*.deb"):
                subprocess.run(["dpkg", "--extract", package, scratch], check=True)
            (chosen := Path(scratch, "chosen")).mkdir()
            for pattern in (pattern for patterns in _PACKAGES.values() for pattern in patterns):
                for path in Path(scratch, "usr/share").glob(pattern):
                    shutil.copy(path, chosen)
            chosen.rename(FOLDER)
    return sorted(FOLDER.iterdir())


def crops(paths: Sequence[Path], count: int) -> Iterator[np.ndarray[Any, Any]]:
    """For each photograph, the usual central square and then random ones of half its height or more, normalized."""
    numbers = np.random.default_rng(0)
    for path in paths:
        image = Image.open(path).convert("RGB")
        for number in range(count):
            share, across, down = numbers.uniform([0.5, 0, 0], 1) if number else (0.875, 0.5, 0.5)
            side = share * min(image.size)
            left, top = across * (image.width - side), down * (image.height - side)
            square = image.resize((224, 224), Image.Resampling.BICUBIC, (left, top, left + side, top + side))
            yield np.ascontiguousarray(((np.asarray(square) / 255 - _MEAN) / _DEVIATION).transpose(2, 0, 1)[None], "f4")
