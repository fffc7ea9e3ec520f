"""What the tasks that read one text in one pass share: special tokens, the limit on length, and padding."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ..._errors import NotSupportedError, ValidationError, brief
from ..._graph.data_types import Array
from ..._graph.nodes import Value
from ..._graph.sizes import Dimension
from ..._operators.builder import Builder
from ..networks import Network
from ..pretrained import load_config, running
from ..processing import computed, inline
from ..repository import Repository
from ..task import Conversion, Sample, Task
from ..tokenizer import has_tokenizer, load_tokenizer

MAX_TOKENS = 4096  # Attention over more would need tensors beyond WebNN's limit on size.

_SHORTEST = 16  # Texts are padded to this, or to the next power of two.
_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
_TEXTS = (
    "A quiet, patient film that I would gladly see again.",
    "The café's crème brûlée was dreadful 😞 and the queue was endless.",
    "The river rose through the night, and by morning the lower road was closed. " * 40,
)


class TextEncoder(Task):
    output: ClassVar[str]  # The name of the graph's output.

    def __init__(self, repository: Repository) -> None:
        super().__init__(repository)
        if repository.has("preprocessor_config.json") and not has_tokenizer(repository):
            advice = "For another kind of model, use `webnn.from_torch` and `webnn.export_js`"
            raise NotSupportedError(f"{repository.address} reads no text, but {self.name} is for text. {advice}")
        self.config, self.tokenizer = load_config(repository), load_tokenizer(repository)
        self.prompt, self.notes, self.settings = "", list[str](), dict[str, object]()

    @abc.abstractmethod
    def open_network(self) -> Network: ...

    @abc.abstractmethod
    def head(self, b: Builder[Value], output: Value, mask: Value) -> Value:
        """The result, from the network's output and the attention mask."""

    def convert(self) -> Conversion:
        self._network = self.open_network()
        self._inputs = self._network.inputs({"attention_mask", *self.tokenizer.model_input_names}, _INPUTS)
        self._rows = self._vocabulary_size()
        self._max_tokens = self._longest_input()
        length = Dimension("length", 1, self._max_tokens)
        example = self._feeds([self._padding()] * min(self._max_tokens - 1, 7), 0)
        graph, b = self._network.graph({name: example[name] for name in self._inputs}, length), Builder[Value]()
        (output,) = inline(b, graph, {}).values()
        inputs = {"attention_mask": Value(graph.inputs["input_ids"].shape, "int32"), **graph.inputs}
        result = self.head(b, output, inputs["attention_mask"])
        lengths = self._padded_lengths()
        return Conversion(
            {None: b.finish(inputs, {self.output: result})},
            self.settings
            | self._special_tokens()
            | {"prompt": self.prompt, "maxTokens": self._max_tokens, "lengths": lengths},
            self._network.origin,
            load_options={"dims": {"length": min(_SHORTEST, self._max_tokens)}},
            tokenizer=self.tokenizer,
            notes=self.notes,
        )

    def samples(self, given: Sequence[str]) -> list[Sample]:
        return [Sample(text, text) for text in given or _TEXTS]

    def expected(self, text: str) -> Array:
        """The result of the original model, with no padding."""
        tokens = self._tokens(text)
        return computed(self.head, self._run(tokens), np.ones((1, len(tokens)), np.int32))

    def _tokens(self, text: str, most: int | None = None) -> list[tuple[int, int]]:
        """The id and the type of each token."""
        found = self.tokenizer(
            self.prompt + text, truncation=True, max_length=most or self._max_tokens, return_token_type_ids=True
        )
        return list(zip(found["input_ids"], found["token_type_ids"], strict=True))

    def _padding(self) -> tuple[int, int]:
        """A classifier on a decoder finds the end of the text by the model's own padding token."""
        ids = getattr(self.config, "pad_token_id", None), self.tokenizer.pad_token_id, 0
        return next(x for x in ids if isinstance(x, int) and 0 <= x < self._rows), self.tokenizer.pad_token_type_id

    def _feeds(self, tokens: Sequence[tuple[int, int]], padding: int) -> dict[str, Array]:
        ids, types = np.array([*tokens, *[self._padding()] * padding], np.int64).T
        positions = np.arange(len(ids), dtype=np.int64)
        columns = ids, (positions < len(tokens)).astype(np.int64), types, positions
        return {name: column[None].copy() for name, column in zip(_INPUTS, columns, strict=True)}

    def _run(self, tokens: Sequence[tuple[int, int]], padding: int = 0) -> Array:
        """The network's own output."""
        feeds = self._feeds(tokens, padding)
        with running(self.repository):
            return self._network.run({name: feeds[name] for name in self._inputs})

    def _vocabulary_size(self) -> int:
        """A browser clamps an index that is out of range. So the pipeline refuses an added token that has no row."""
        rows = getattr(self.config, "vocab_size", None) or len(self.tokenizer)
        if self.tokenizer.vocab_size > rows:
            sizes = f"{self.tokenizer.vocab_size} tokens, but the model has {rows}"
            raise ValidationError(f"the tokenizer of {self.repository.address} has {sizes}")
        return int(rows)

    def _longest_input(self) -> int:
        limit, positions = self.tokenizer.model_max_length, getattr(self.config, "max_position_embeddings", None)
        if not isinstance(limit, int | float) or not limit > self.tokenizer.num_special_tokens_to_add():
            raise ValidationError(f"the longest input of {self.repository.address} is set to {brief(limit)} tokens")
        if positions and 0 < positions <= min(limit, MAX_TOKENS):
            for length in (positions, positions - 1):  # Some models keep their first two positions for padding.
                with contextlib.suppress(ValidationError):
                    self._run(self._tokens("a " * length, length))
                    return int(length)
            return int(positions) - 2
        if limit > MAX_TOKENS:
            self.notes.append(f"Texts are cut at {MAX_TOKENS} tokens, though the model could read more.")
        return int(min(limit, MAX_TOKENS))

    def _padded_lengths(self) -> list[int]:
        """The lengths that texts are padded to, or none if padding changes the result, as a convolution does."""
        for text in ("a", _TEXTS[0]):  # Only in a short text is the padding near the first token.
            tokens = self._tokens(text)[: self._max_tokens - 1]
            plain, padded = self._run(tokens), self._run(tokens, min(self._max_tokens - len(tokens), _SHORTEST))
            if not np.abs(plain - padded[:, : plain.shape[1]]).max() <= 1e-5 * np.abs(plain).max():
                self.notes.append("Padding changes this model's results, so on WebNN each new length builds a graph.")
                return []
        powers = (2**n for n in range(_SHORTEST.bit_length() - 1, (self._max_tokens - 1).bit_length()))
        return [*powers, self._max_tokens]

    def _special_tokens(self) -> dict[str, object]:
        found = self.tokenizer("a", return_token_type_ids=True, return_special_tokens_mask=True)
        tokens = list(zip(found["input_ids"], found["token_type_ids"], strict=True))
        inner = [index for index, is_special in enumerate(found["special_tokens_mask"]) if not is_special]
        return {
            "prefix": tokens[: inner[0]],
            "textType": tokens[inner[0]][1],
            "suffix": tokens[inner[-1] + 1 :],
            "padding": self._padding(),
            "vocabularySize": self._rows,
            "truncatesStart": self.tokenizer.truncation_side == "left",
        }
