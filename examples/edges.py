"""The spec's own way, with MLGraphBuilder and tensors: find the edges in pictures of any size."""

import numpy as np

import webnn

SOBEL = np.outer([1, 2, 1], [-1, 0, 1])

with webnn.create_context() as context:
    b = webnn.MLGraphBuilder(context)
    picture = b.input("picture", [1, 1, "height", "width"])
    filters = b.constant(np.stack([SOBEL, SOBEL.T])[:, None], "float32")
    slopes = b.conv2d(b.pad(picture, [0, 0, 1, 1], [0, 0, 1, 1], mode="edge"), filters, label="sobel")
    graph = b.build({"edges": b.reduce_l2(slopes, axes=[0, 1])})

    rows, columns = np.ogrid[-7:8, -20:21]
    disc = np.hypot(rows, columns / 2.5) < 6
    source = context.create_tensor([1, 1, *disc.shape], writable=True)
    target = context.create_tensor(disc.shape, readable=True)
    context.write_tensor(source, disc[None, None])
    context.dispatch(graph, {"picture": source}, {"edges": target})
    for row in context.read_tensor(target):
        print("".join("#" if strength > 3 else " " for strength in row).rstrip())
