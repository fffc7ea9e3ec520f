"""One call of a chain on a context: its tensors, their order on the timeline, and its results."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends.base import Buffer, cause
from .._errors import Error, OperationError, ValidationError
from .._graph.signature import evaluate_shape
from .._graph.sizes import Shape, dimensions
from .chain import Chain, Run, on_host
from .context import MLContext
from .executor import Destination, place_all, run_on_tensors
from .tensor import Storage


class Output(NamedTuple):
    key: Hashable
    shape: Shape | None = None  # None if its rank is unknown.
    destination: Destination | None = None  # None for a host array.


class ChainCall:
    """A call is checked as the user makes it. `run` belongs on the timeline if the call `uses_tensors`."""

    def __init__(
        self,
        context: MLContext,
        chain: Chain,
        values: dict[Hashable, Any],
        sizes: dict[str, int],
        outputs: Sequence[Output],
        sources: Mapping[str, Storage],
    ) -> None:
        """`sources` has the storage of each of the `values` that is a tensor's buffer, by its name in messages."""
        self._chain, self._outputs, self._sources = chain, outputs, sources
        self._destinations = {key: destination for key, _, destination in outputs if destination}
        self._given = [x.destination for x in outputs if x.destination and x.destination.storage]
        storages = {destination.storage for destination in self._given}
        if len(storages) < len(self._given) or not storages.isdisjoint(sources.values()):
            raise ValidationError("run: a tensor in outputs is also another output, or a feed; each needs its own")
        self.uses_tensors = bool(sources or self._destinations)
        self._run = Run(values, sizes, context._pool if self.uses_tensors else None)
        # The caller's bounded tensors get their new shapes now, for the calls that it makes before this one runs.
        known_shapes = [
            (destination, evaluate_shape(shape, sizes))
            for _, shape, destination in outputs
            if destination and destination.storage and shape is not None
            if all(dimension.name in sizes for size in shape for dimension in dimensions(size))
        ]
        place_all(known_shapes)

    @property
    def host_bytes(self) -> int:
        return sum(value.nbytes for value in self._run.values.values() if isinstance(value, np.ndarray))

    @property
    def resizes_late(self) -> bool:
        """Whether one of the caller's bounded tensors gets a shape that only running the chain can tell."""
        return any(destination.resizable and destination.buffer is None for destination in self._given)

    def run(self) -> list[Any]:
        """A tensor or a new array for each output."""
        results: list[Any] = []
        # A tensor that a failed run never reached keeps its contents.
        written = (x.storage for x in self._given if x.storage and x.buffer)
        error = run_on_tensors("run", self._sources.values(), written, self._compute, results)
        for what, storage in self._sources.items():
            storage.check(what)
        if isinstance(error, Error):
            raise error
        if error is not None:
            raise OperationError(f"run: {cause(error)}") from error
        return results

    def _compute(self, results: list[Any]) -> None:
        run = self._run
        try:
            self._chain.run(run, {output.key for output in self._outputs}, self._destinations)
            for key, _, destination in self._outputs:
                value = run.values[key]
                fresh = run.fresh.pop(id(value), None) is not None
                if destination is not None:
                    results.append(destination.deliver(value, adopt=fresh))
                elif fresh or (isinstance(value, Buffer) and not value.on_host):
                    results.append(on_host(value))
                else:
                    results.append(copy.deepcopy(on_host(value)))
        finally:
            if run.pool is not None:
                run.pool.give_back(run.borrowed)
