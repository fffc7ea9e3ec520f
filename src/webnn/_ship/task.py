"""What a task gives to `webnn ship`: graphs, settings for its JavaScript, and samples with the right results."""

from __future__ import annotations

import abc
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from .._errors import ValidationError
from .._export.dimensions import Dims
from .._graph.nodes import Graph

if TYPE_CHECKING:
    from .repository import Repository


@dataclass(frozen=True)
class Conversion:
    graphs: Mapping[str | None, Graph]  # By their names in `model.graphs`, or one under None.
    settings: Mapping[str, object]  # What the task's JavaScript gets.
    origin: str  # The file that the weights came from.
    dims: Dims = field(default_factory=dict)  # Bounds on the dynamic dimensions.
    load_options: Mapping[str, object] = field(default_factory=dict)  # Defaults for `load`, such as `dims`.
    tokenizer: Any = None  # A tokenizer of transformers, if the task's JavaScript needs one.
    needs_jinja: bool = False
    notes: Sequence[str] = ()  # What was assumed where the model's configuration is silent.
    exact_graphs: Collection[str] = ()  # The graphs whose constants are not weights, and so are never compressed.


@dataclass(frozen=True)
class Sample:
    """One call of the pipeline."""

    label: str
    input: object  # Anything in JSON, or bytes, which become a Blob.
    options: Mapping[str, object] = field(default_factory=dict)
    streams: bool = False  # Whether the result also gets `streamed`: the ids that `onToken` was called with.


class Comparison(NamedTuple):
    result: str  # The browser's result in a few words.
    difference: float  # From Python's result: 0 if there is none, and about 1 if they have nothing in common.


class Task(abc.ABC):
    """A model and its processing. The constructor reads the configuration, and refuses what cannot be honoured."""

    name: ClassVar[str]
    # Its modules in `runtime/`, without those that every pipeline has. The last defines `createTask`.
    modules: ClassVar[Sequence[str]]
    difference_is: ClassVar[str]  # What a comparison's `difference` measures, as in "the greatest change of a score".

    def __init__(self, repository: Repository) -> None:
        self.repository = repository

    def set_context(self, tokens: int) -> None:
        """Apply the option `--context`."""
        raise ValidationError(f"--context is for text-generation, but the task is {self.name}")

    @abc.abstractmethod
    def convert(self) -> Conversion: ...

    @abc.abstractmethod
    def samples(self, given: Sequence[str]) -> list[Sample]:
        """One for each text or file that the user gave, or else some of our own."""

    @abc.abstractmethod
    def compare(self, sample: Sample, result: Any) -> Comparison:
        """Run the original model in Python. `result` is the browser's as JSON, in which a typed array is a list."""
