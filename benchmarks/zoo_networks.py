# mypy: allow-subclassing-any
"""The zoo's networks that transformers lacks, written as people write them in PyTorch."""

from __future__ import annotations

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional


class UNet(nn.Module):
    """Reflect padding, group normalization, SiLU and bilinear upsampling."""

    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128), classes: int = 4) -> None:
        super().__init__()
        self.down = nn.ModuleList(self.block(a, b) for a, b in itertools.pairwise((3, *widths)))
        self.up = nn.ModuleList(self.block(a + b, b) for a, b in itertools.pairwise(widths[::-1]))
        self.head = nn.Conv2d(widths[0], classes, 1)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        layers = []
        for width in (inputs, outputs):
            layers += [nn.Conv2d(width, outputs, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(8, outputs)]
            layers.append(nn.SiLU())
        return nn.Sequential(*layers)

    def forward(self, pixels: Tensor) -> Tensor:
        skips = [self.down[0](pixels)]
        for block in self.down[1:]:
            skips.append(block(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for block in self.up:
            x = block(torch.cat([functional.interpolate(x, scale_factor=2, mode="bilinear"), skips.pop()], 1))
        return self.head(x)


def conv_silu(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


class CrossStage(nn.Module):
    """YOLOv8's C2f block."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.first, self.last = conv_silu(inputs, outputs), conv_silu((2 + depth) * half, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(conv_silu(half, half, 3), conv_silu(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]) if self.residual else block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Yolo(nn.Module):
    """A detector with the layers and sizes of YOLOv8n, which decodes its boxes in the graph."""

    BINS, CLASSES = 16, 80

    def __init__(self) -> None:
        super().__init__()
        self.stem = conv_silu(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(conv_silu(width // 2, width, 3, 2), CrossStage(width, width, depth, residual=True))
            for width, depth in ((32, 1), (64, 2), (128, 2), (256, 1))
        )
        self.narrow, self.widen = conv_silu(256, 128), conv_silu(512, 256)
        self.up = nn.ModuleList([CrossStage(384, 128), CrossStage(192, 64)])
        self.shrink = nn.ModuleList([conv_silu(64, 64, 3, 2), conv_silu(128, 128, 3, 2)])
        self.down = nn.ModuleList([CrossStage(192, 128), CrossStage(384, 256)])
        self.boxes = nn.ModuleList(self.head(width, 4 * self.BINS) for width in (64, 128, 256))
        self.scores = nn.ModuleList(self.head(width, self.CLASSES) for width in (64, 128, 256))

    @staticmethod
    def head(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(
            conv_silu(inputs, outputs, 3), conv_silu(outputs, outputs, 3), nn.Conv2d(outputs, outputs, 1)
        )

    def forward(self, pixels: Tensor) -> Tensor:
        maps = [self.stem(pixels)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        pooled = [self.narrow(maps[-1])]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        coarse = self.widen(torch.cat(pooled, 1))
        middle = self.up[0](torch.cat([functional.interpolate(coarse, scale_factor=2), maps[-2]], 1))
        levels = [self.up[1](torch.cat([functional.interpolate(middle, scale_factor=2), maps[-3]], 1))]
        for shrink, block, skip in zip(self.shrink, self.down, (middle, coarse), strict=True):
            levels.append(block(torch.cat([shrink(levels[-1]), skip], 1)))
        heads = zip(levels, self.boxes, self.scores, strict=True)
        found = torch.cat([torch.cat([boxes(x), scores(x)], 1).flatten(2) for x, boxes, scores in heads], 2)
        bins, scores = found.split([4 * self.BINS, self.CLASSES], 1)
        bins = bins.unflatten(1, (4, self.BINS)).transpose(1, 2).softmax(1)
        distances = functional.conv2d(bins, torch.arange(float(self.BINS)).view(1, -1, 1, 1)).squeeze(1)
        before, after = distances.chunk(2, 1)
        return torch.cat([(after - before) / 2, after + before, scores.sigmoid()], 1)


class DenseBlock(nn.Module):
    def __init__(self, width: int, growth: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(width + index * growth, growth, 3, padding=1) for index in range(4))
        self.last = nn.Conv2d(width + 4 * growth, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        parts = [x]
        for conv in self.convs:
            parts.append(functional.leaky_relu(conv(torch.cat(parts, 1)), 0.2))
        return self.last(torch.cat(parts, 1)) * 0.2 + x


class Esrgan(nn.Module):
    """Residual dense blocks, and then two pixel shuffles."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, width, 3, padding=1)
        self.groups = nn.ModuleList(nn.Sequential(*(DenseBlock(width, 16) for _ in range(3))) for _ in range(2))
        self.enlarge = nn.Sequential()
        for _ in range(2):
            self.enlarge.extend([nn.Conv2d(width, 4 * width, 3, padding=1), nn.PixelShuffle(2), nn.PReLU(width)])
        self.last = nn.Conv2d(width, 3, 3, padding=1)

    def forward(self, pixels: Tensor) -> Tensor:
        x = features = self.first(pixels)
        for group in self.groups:
            x = group(x) * 0.2 + x
        return self.last(self.enlarge(x + features)) + functional.interpolate(pixels, scale_factor=4, mode="bicubic")


class Lstm(nn.Module):
    """A speech recognizer after DeepSpeech: a convolution, two bidirectional layers, and the scores of letters."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Sequential(nn.Conv1d(80, 256, 5, 2, 2), nn.BatchNorm1d(256), nn.Hardtanh(0, 20))
        self.lstm = nn.LSTM(256, 256, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(512, 29)

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.lstm(self.conv(features).transpose(1, 2))[0]).log_softmax(-1)


class EinsumLayer(nn.Module):
    """Attention written with `einsum`, and a gated feed-forward layer."""

    def __init__(self, width: int, heads: int = 8) -> None:
        super().__init__()
        self.heads, self.norms = heads, nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.query, self.key_value = nn.Linear(width, width, bias=False), nn.Linear(width, 2 * width, bias=False)
        self.out, self.up, self.down = nn.Linear(width, width), nn.Linear(width, 4 * width), nn.Linear(2 * width, width)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        parts = self.query(self.norms[0](x)), *self.key_value(self.norms[1](context)).chunk(2, -1)
        query, key, value = (part.reshape(part.shape[0], part.shape[1], self.heads, -1) for part in parts)
        scores = torch.einsum("bihd,bjhd->bhij", query, key) * (self.query.out_features // self.heads) ** -0.5
        x = x + self.out(torch.einsum("bhij,bjhd->bihd", scores.softmax(-1), value).flatten(2))
        hidden, gate = self.up(self.norms[2](x)).chunk(2, -1)
        return x + self.down(hidden * functional.gelu(gate))


class Perceiver(nn.Module):
    """Latent vectors attend to the patches of an image, and then to each other."""

    def __init__(self, width: int = 256) -> None:
        super().__init__()
        self.patches, self.latents = nn.Conv2d(3, width, 16, 16), nn.Parameter(torch.randn(64, width))
        self.layers, self.head = nn.ModuleList(EinsumLayer(width) for _ in range(6)), nn.Linear(width, 1000)

    def forward(self, pixels: Tensor) -> Tensor:
        patches = self.patches(pixels).flatten(2).transpose(1, 2)
        x = self.layers[0](self.latents.expand(pixels.shape[0], -1, -1), patches)
        for layer in self.layers[1:]:
            x = layer(x, x)
        return self.head(x.mean(1))
