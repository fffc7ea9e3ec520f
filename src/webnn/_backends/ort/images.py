"""The CPU's kernels for the composites on signals, images and volumes, where they are the quicker."""

from __future__ import annotations

from ..._formats.onnx.emitter import Emitter
from ..._formats.onnx.networks import geometry
from ..._graph.nodes import Node
from ..._graph.sizes import bounds
from ..._operators.composites.grid_sample import FAR_OUTSIDE
from ..._operators.composites.resize import Sampling
from ..._operators.windows import windows
from ..._passes.matching import windows_of
from .tables import kernel

_VECTOR = 16  # The two-dimensional kernel computes up to this many outputs at a time.


def _all_float(node: Node) -> bool:
    return all(value.data_type == "float32" for value in node.inputs)


def _has_resize_kernel(node: Node) -> bool:
    """The kernel antialiases the last two axes of an image, stretched to their new sizes."""
    options, shape = node.options, node.inputs[0].shape
    if not options["antialias"] or options["fill"] is not None or len(shape) != 4 or min(options["axes"]) < 2:
        return False
    pairs = list(zip(options["axes"], options["sizes"], strict=True))
    centres = [Sampling.half_pixel(axis, new, new, shape[axis]) for axis, new in pairs]
    given = options["starts"], options["steps"], options["units"]
    is_centred = options["starts"] is None or given == tuple(zip(*centres, strict=True))[2:]
    return _all_float(node) and is_centred and options["antialias"] == tuple((new, shape[axis]) for axis, new in pairs)


@kernel("filtered_resize", when=_has_resize_kernel)
def _antialiased_resize(e: Emitter, node: Node) -> str:
    options, shape = node.options, node.output.shape
    filter = {"cubic_coeff_a": options["cubic_coefficient"], "exclude_outside": int(options["exclude_outside"])}
    return e("Resize", e[node.inputs[0]], "", "", e.sizes(shape), mode=options["mode"], antialias=1, **filter)


def _has_grid_kernel(node: Node) -> bool:
    ranks = (4,) if node.options["mode"] == "cubic" else (4, 5)
    return _all_float(node) and len(node.output.shape) in ranks


@kernel("grid_sample", when=_has_grid_kernel)
def _grid_sample(e: Emitter, node: Node) -> str:
    options, (input, grid) = node.options, (e[value] for value in node.inputs)
    if options["padding"] != "reflection":  # The kernel takes a huge or infinite coordinate for the start of the axis.
        grid = e("Clip", grid, e.number(-FAR_OUTSIDE), e.number(FAR_OUTSIDE))
    attributes = {"padding_mode": options["padding"], "align_corners": int(options["align_corners"])}
    return e("GridSample", input, grid, mode=options["mode"], **attributes)


@kernel("conv1d")
def _conv1d(e: Emitter, node: Node) -> str:
    options = node.options
    sliding = windows(node.inputs[1].shape[2:], options["padding"], [options["stride"]], [options["dilation"]])
    return e("Conv", *(e[value] for value in node.inputs), **geometry(sliding))


def _has_volume_kernel(node: Node) -> bool:
    """Without groups, and with enough outputs to fill its vectors, the two-dimensional kernel is the quicker."""
    return _all_float(node) and (node.options["groups"] > 1 or bounds(node.output.shape[1])[1] < _VECTOR)


@kernel("conv3d", when=_has_volume_kernel)
@kernel("conv_transpose3d")
def _convolution(e: Emitter, node: Node) -> str:
    options, names = node.options, [e[value] for value in node.inputs]
    attributes = geometry(windows_of(node, node.inputs[1].shape[2:]))
    if node.op == "conv3d":
        return e("Conv", *names, group=options["groups"], **attributes)
    return e("ConvTranspose", *names, group=options["groups"], output_padding=options["output_padding"], **attributes)
