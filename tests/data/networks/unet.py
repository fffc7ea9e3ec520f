"""A small U-Net, written as it would be for PyTorch."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import nn


def stage(inputs, outputs):
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(inputs, outputs, 3, padding="same", padding_mode="reflect", bias=False),
            norm1=nn.BatchNorm2d(outputs, momentum=0.05),
            act1=nn.ReLU(inplace=True),
            drop=nn.Dropout2d(0.1),
            conv2=nn.Conv2d(outputs, outputs, kernel_size=3, padding=1),
            norm2=nn.GroupNorm(2, outputs),
            act2=nn.PReLU(outputs),
        )
    )


class Network(nn.Module):
    def __init__(self, widths=(4, 8, 16), classes=3):
        super().__init__()
        self.pool, self.down, self.up = nn.MaxPool2d(2), nn.ModuleList(), nn.ModuleList()
        for inputs, outputs in zip((1, *widths), widths, strict=False):
            self.down.append(stage(inputs, outputs))
        self.grow = nn.ModuleList(
            [
                nn.ConvTranspose2d(widths[2], widths[2], kernel_size=2, stride=2),
                nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
            ]
        )
        self.up.extend(stage(widths[level + 1] + widths[level], widths[level]) for level in (1, 0))
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x):
        size, skips = x.shape[-2:], []
        for level, block in enumerate(self.down):
            x = block(self.pool(x) if level else x)
            skips.append(x)
        for grow, block, skip in zip(self.grow, self.up, reversed(skips[:-1]), strict=True):
            x = grow(x)
            rows, columns = skip.size()[2] - x.size()[2], skip.size()[3] - x.size()[3]
            x = F.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
            x = block(torch.cat([skip, x], dim=1))
        logits = F.interpolate(self.head(x), size=(2 * size[0], 2 * size[1]), mode="bilinear", align_corners=False)
        return torch.sigmoid(logits)
