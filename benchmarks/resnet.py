"""ResNet-50 with random weights, for any MLGraphBuilder. It imports no `webnn`, since pywebnn runs it too."""

from __future__ import annotations

from typing import Any

import numpy as np

PIXELS = np.random.default_rng(1).random((1, 3, 224, 224), np.float32)


def resnet50(b: Any, layout: str = "nchw", data_type: str = "float32", padding: str = "padding") -> Any:
    """`padding` is the builder's name for that option."""
    numbers, order = np.random.default_rng(0), ["nchw".index(axis) for axis in layout]

    def weights(*shape: int, scale: float) -> Any:
        return (numbers.standard_normal(shape, np.float32) * scale).astype(data_type)

    def conv(x: Any, inputs: int, outputs: int, size: int, stride: int = 1) -> Any:
        filter = weights(outputs, inputs, size, size, scale=(inputs * size * size) ** -0.5).transpose(order)
        options = {"input_layout": layout, "filter_layout": {"nchw": "oihw", "nhwc": "ohwi"}[layout]}
        geometry = {"strides": [stride] * 2, padding: [size // 2] * 4}
        return b.conv2d(
            x, b.constant(filter.copy()), bias=b.constant(weights(outputs, scale=0.1)), **options, **geometry
        )

    x, channels = b.relu(conv(b.input("pixels", [PIXELS.shape[axis] for axis in order], data_type), 3, 64, 7, 2)), 64
    x = b.max_pool2d(x, window_dimensions=[3, 3], strides=[2, 2], layout=layout, **{padding: [1] * 4})
    for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for index in range(count):
            stride = 2 if index == 0 and width > 64 else 1
            y = b.relu(conv(b.relu(conv(x, channels, width, 1)), width, width, 3, stride))
            y = conv(y, width, 4 * width, 1)
            x, channels = b.relu(b.add(y, x if index else conv(x, channels, 4 * width, 1, stride))), 4 * width
    pooled = b.reduce_mean(x, axes=[layout.index("h"), layout.index("w")])
    return b.build({"scores": b.matmul(pooled, b.constant(weights(channels, 1000, scale=channels**-0.5)))})
