"""An export's dynamic dimensions: fixing or bounding them as the user asks, and finding which sizes can be 0."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from .._errors import ValidationError, brief, check_dimension_names
from .._graph.conditions import at_most
from .._graph.nodes import Graph
from .._graph.signature import Signature, run_time_checks
from .._graph.sizes import MAX_DIMENSION, Dimension, Size, substitute, whole_number
from .._graph.solving import Unsolved
from .._passes.sizing import Partition, find_sizes
from .._passes.specialization import dynamic_dimensions, specialize

Dims: TypeAlias = Mapping[str, int | tuple[int, int]]

_SIZES_TRIED = 1024


def parse_dims(dims: object) -> Dims:
    """Validate `dims`. Each item of the result is a size, or a `(min, max)` whose ends differ."""
    if dims is not None and not isinstance(dims, Mapping):
        raise ValidationError(f"dims must map names of dimensions to sizes, not be {brief(dims)}")
    parsed: dict[str, int | tuple[int, int]] = {}
    for name, item in (dims or {}).items():
        what, ends = f"dims[{brief(name)}]", item if isinstance(item, tuple | list) else (item, item)
        if len(ends) != 2:
            raise ValidationError(f"{what} must be a size or (min, max), not {brief(item)}")
        low, high = (whole_number(end, what, 0, MAX_DIMENSION) for end in ends)
        if low > high:
            raise ValidationError(f"{what} is {brief(item)}, whose min is greater than its max")
        parsed[name] = low if low == high else (low, high)
    return parsed


def narrowed_sizes(what: str, graph: Graph, dims: Dims) -> dict[str, Size]:
    """Each of these dimensions as a number, or with its new bounds. Either must lie within the graph's own."""
    known, sizes = dynamic_dimensions(graph), dict[str, Size]()
    check_dimension_names(what, dims, known)
    for name, item in dims.items():
        old, (low, high) = known[name], (item, item) if isinstance(item, int) else item
        try:
            for end in (low, high):
                whole_number(end, f"{what}[{name!r}]", old.min_size or 0, old.max_size or MAX_DIMENSION)
        except ValidationError as error:
            raise ValidationError(f"{error}; the graph has min_size={old.min_size}, max_size={old.max_size}") from None
        sizes[name] = low if low == high else Dimension(name, low, high)
    return sizes


def with_dims(graph: Graph, dims: Dims) -> Graph:
    """Fix or bound dimensions. A size that a run would refuse is refused here."""
    sizes = narrowed_sizes("dims", graph, dims)
    Signature(graph).check_some({name: size for name, size in sizes.items() if isinstance(size, int)})
    return specialize(graph, sizes)


def least_useful_sizes(graph: Graph) -> dict[str, Size]:
    """Raise each dimension's lower bound past the sizes at which the graph is refused, or has only empty outputs."""
    known, conditions = dynamic_dimensions(graph), run_time_checks(graph.nodes)

    def tightened(dimension: Dimension) -> Dimension:
        name, low, high = dimension.name, dimension.min_size or 0, dimension.max_size
        own = [condition for condition in conditions if condition.dimensions() == {dimension}]
        for size in range(low, min(high or MAX_DIMENSION, low + _SIZES_TRIED) + 1):
            with contextlib.suppress(ValidationError):  # At this size, another would be divided by 0.
                values: dict[Any, Size] = {**known, name: size}
                is_idle = not size and all(
                    0 in [substitute(x, values) for x in y.shape] for y in graph.outputs.values()
                )
                if not is_idle and all(condition.holds({name: size}) for condition in own):
                    return Dimension(name, size, high)
        return dimension

    found = {name: tightened(dimension) for name, dimension in known.items()}
    return {name: dimension for name, dimension in found.items() if dimension != known[name]}


def zero_test(graph: Graph) -> Callable[[Size], bool]:
    """A function that says whether a size may be 0 in a run that has passed the graph's checks."""
    alone = (x.not_negative for x in run_time_checks(graph.nodes) if len(x.not_negative) == 1 and not x.zero)
    checked = {str(margin + 1) for (margin,) in alone}  # Sizes are compared as text, which ignores their bounds.
    return lambda size: at_most(1, size) is not True and str(size) not in checked


def sample_sizes(graph: Graph, vary: Callable[[int], int] = int) -> dict[str, int]:
    """Usual sizes that the graph accepts, as `find_sizes` gives them, or nothing if none are found."""
    try:
        return find_sizes(
            {name: value.shape for name, value in graph.inputs.items()}, [Partition(graph)], {}, vary=vary
        )
    except Unsolved:
        return {}
