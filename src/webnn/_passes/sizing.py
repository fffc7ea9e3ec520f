"""Choosing a size that a model accepts for each dimension that is left open."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from .._errors import NotSupportedError
from .._graph.conditions import Condition, Undecided, at_most
from .._graph.nodes import Graph, Value
from .._graph.signature import run_time_checks
from .._graph.sizes import MAX_DIMENSION, Shape, Size, bounds, dimensions
from .._graph.solving import Choice, Unsolved, solve

_LENGTH, _IMAGE_SIDE = 16, 224
_GREATEST_GROWTH = 64  # The factor by which an optional condition may enlarge a size.
_CHECKED_SIZE = 8  # Not 1, since an export can drop an axis of that size to fit a browser's ranks.


class Partition(NamedTuple):
    """One of a model's WebNN graphs. The constraints that its fallback nodes put on sizes are unknown."""

    graph: Graph
    in_branch: bool = False  # A graph in a branch of an If may not run.


def find_sizes(
    inputs: Mapping[str, Shape],
    partitions: Sequence[Partition],
    dims: Mapping[str, object],
    *,
    worst_case: bool = False,
    vary: Callable[[int], int] = int,
) -> dict[str, int]:
    """A size that the model accepts for each dimension of its inputs.

    Each is near the usual size for the dimension's name and axis or, for the `worst_case`, near its upper bound.
    `vary` gives a size to aim at in place of the usual one.
    The whole numbers in `dims` are kept. `Unsolved` has the conditions that stood in the way.
    """
    choices = _choices(inputs, dims, worst_case, vary)
    needed = run_time_checks(node for x in partitions if not x.in_branch for node in x.graph.nodes)
    # Optional conditions: every branch of an If can run, no index is clamped, and only KV caches are empty.
    wanted: list[Condition] = [*run_time_checks(node for x in partitions if x.in_branch for node in x.graph.nodes)]
    shapes = list(inputs.values())
    for graph, _ in partitions:
        wanted += _indices_in_range(graph)
        shapes += [value.shape for value in graph.outputs.values()]
    empty = {name for name, choice in choices.items() if choice.preferred == 0}
    wanted += [at_most(1, x) for shape in shapes for x in shape if empty.isdisjoint(d.name for d in dimensions(x))]
    required = solve(needed, choices)
    with contextlib.suppress(Unsolved):
        return solve([*needed, *(x for x in wanted if isinstance(x, Undecided))], _nearby(choices, required))
    return required


def _nearby(choices: Mapping[str, Choice], sizes: Mapping[str, int]) -> dict[str, Choice]:
    """Cap the choices, so that optional conditions cannot make the inputs far larger than the model requires."""
    return {
        name: choice._replace(most=min(choice.most, _GREATEST_GROWTH * max(sizes[name], _LENGTH)))
        for name, choice in choices.items()
    }


def _indices_in_range(graph: Graph) -> Iterator[Condition]:
    """Conditions that keep a gather within its table, where its indices are computed from sizes, as positions are."""
    greatest: dict[Value, Size] = {  # The maximum of each value that is known to have no negative element.
        value: data.item()
        for value, data in graph.constants.items()
        if data.size == 1 and value.data_type in ("int32", "int64") and data.item() >= 0
    }
    for node in graph.nodes:
        options, known = node.options, [greatest[value] for value in node.inputs if value in greatest]
        match node.op, known:
            case "range", _ if options["delta"] == 1 and bounds(options["start"])[0] >= 0:
                greatest[node.output] = options["limit"] - 1
            case "_size_vector", _ if len(options["sizes"]) == 1 and bounds(options["sizes"][0])[0] >= 0:
                greatest[node.output] = options["sizes"][0]
            case "cast" | "expand" | "identity" | "reshape" | "tile" | "transpose", [same]:
                greatest[node.output] = same
            case "add", [a, b]:
                greatest[node.output] = a + b
            case "mul", [a, b]:
                with contextlib.suppress(NotSupportedError):  # The product has too many terms.
                    greatest[node.output] = a * b
            case "gather", _ if (indices := node.operands["indices"]) in greatest:
                yield at_most(greatest[indices] + 1, node.operands["input"].shape[options["axis"]])


def _choices(
    inputs: Mapping[str, Shape], dims: Mapping[str, object], worst_case: bool, vary: Callable[[int], int]
) -> dict[str, Choice]:
    choices: dict[str, Choice] = {}
    for input_name, shape in inputs.items():
        for axis, size in enumerate(shape):
            for dimension in sorted(dimensions(size), key=str):
                name, most = dimension.name, dimension.max_size or MAX_DIMENSION
                # Only a KV cache may be empty. An empty batch would satisfy most conditions, and compute nothing.
                is_cache = re.match("past", name, re.I) or (axis and re.search("past|cache", name + input_name, re.I))
                least = dimension.min_size or (0 if is_cache else 1)
                usual = (dimension.max_size or _CHECKED_SIZE) if worst_case else _usual_size(name.lower(), axis, shape)
                if isinstance(given := dims.get(name), int):
                    least = most = given
                choices.setdefault(name, Choice(min(max(vary(usual), least), most), least, most))
    return choices


def _usual_size(name: str, axis: int, shape: Shape) -> int:
    if re.fullmatch(r"past\w*", name):  # With an empty KV cache, the attention mask is as long as the input ids.
        return 0
    if "batch" in name or (axis == 0 and len(shape) > 1 and "seq" not in name):
        return 1
    if "channel" in name:
        return 3
    is_image = len(shape) == 4 and 3 in (shape[1], shape[3])
    return _IMAGE_SIDE if is_image or "height" in name or "width" in name else _LENGTH
