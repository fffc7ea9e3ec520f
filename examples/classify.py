"""Say what a picture shows, with ResNet-18 (timm/resnet18.a1_in1k)."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from hub import download
from PIL import Image, ImageOps

import webnn
from webnn import nn


class Block(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        self.conv1, self.bn1 = nn.Conv2d(channels, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shrink = [nn.Conv2d(channels, width, 1, stride, bias=False), nn.BatchNorm2d(width)] if stride > 1 else []
        self.downsample = nn.Sequential(*shrink)

    def forward(self, x: Any) -> Any:
        y = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(y)) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.pool, self.fc = nn.MaxPool2d(3, 2, 1), nn.Linear(512, 1000)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(channels, width, width // channels), Block(width, width, 1))
            for channels, width in ((64, 64), (64, 128), (128, 256), (256, 512))
        )

    def forward(self, pixels: Any) -> Any:
        x = self.pool(self.bn1(self.conv1(pixels)).relu())
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))


def load() -> ResNet18:
    return ResNet18().load_state_dict(download("timm/resnet18.a1_in1k", "model.safetensors"))


def read_picture(path: Path) -> np.ndarray[Any, Any]:
    """Upright, cut to the middle 95%, and scaled as the model's training pictures were."""
    with Image.open(path) as file:
        picture = ImageOps.exif_transpose(file)
        if picture.mode.startswith("I"):  # Converting would clip 16-bit greys rather than scale them.
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        pixels = np.asarray(ImageOps.fit(picture.convert("RGB"), (224, 224), bleed=0.025)) / 255
    return np.array([np.moveaxis((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], 2, 0)], np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    try:
        pixels = read_picture(parser.parse_args().picture)
        chances = webnn.function(load())(pixels).softmax(1).numpy()[0]
        labels = json.loads(download("microsoft/resnet-50", "config.json").read_bytes())["id2label"]  # ImageNet's.
    except (OSError, webnn.Error) as error:
        sys.exit(f"error: {error}")
    for index in np.argsort(-chances)[:5]:
        print(f"{chances[index]:6.1%}  {labels[str(index)]}")


if __name__ == "__main__":
    main()
