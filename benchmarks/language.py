"""SmolLM2-135M-Instruct beside onnxruntime-genai: the speed of decoding, and perplexity."""

from __future__ import annotations

import functools
import pydoc_data.topics
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime
from bandwidth import Reader
from hub import load_tokenizer
from peers import MODELS
from smollm import REPOSITORY, SmolLM
from timing import compare, duration

import webnn
from webnn._runtime.weights import contents_of

BANDWIDTH_HEADER = "weights", "read for a token", "a token", "only reading as much", "share of the bandwidth"
PERPLEXITY_HEADER = "weights", "webnn", "peer", "ratio"
STEPS = 8  # The tokens that a round times. With one more to warm up, twelve rounds add 108 to the prompt.


@functools.cache
def text() -> Any:
    """The language reference that comes with Python, as tokens."""
    tokenizer = load_tokenizer(REPOSITORY)
    pages = (pydoc_data.topics.topics[name] for name in ("execmodel", "objects", "exceptions", "import", "calls"))
    return np.array(tokenizer.encode(" ".join(" ".join(pages).split())).ids, np.int32)


def variants(model: SmolLM) -> Iterator[tuple[str, SmolLM, Any, str]]:
    """A name, our model, its precision, and the peer's kind of weights. The peer's int4 multiplies in 8 bits."""
    yield "float32", model, "full", "fp32"
    small = webnn.quantize(model)
    yield "int4", small, "reduced", "int4"
    yield 'int4 with `precision="full"`', small, "full", "int4"


def decoding(_: webnn.MLContext) -> Iterator[str]:
    import onnxruntime_genai as genai

    for name, model, precision, kind in variants(SmolLM.load()):
        with webnn.create_context(device="cpu", precision=precision) as context, webnn.use(context):
            step, theirs = model.compile(), genai.Model(str(MODELS / f"smollm2-{kind}"))
            for length in (128, 1024):
                parameters = genai.GeneratorParams(theirs)
                parameters.set_search_options(max_length=length + 128)
                generator = genai.Generator(theirs, parameters)
                generator.append_tokens(text()[:length])
                ours = Greedy(step, text()[:length], model.empty_cache())
                scores = generator.get_logits()[0, -1]
                if kind == "fp32":
                    np.testing.assert_allclose(ours.scores, scores, rtol=0, atol=2e-3)
                else:  # Each has its own rounding of the weights.
                    np.testing.assert_array_less(0.8, np.corrcoef(ours.scores, scores)[0, 1])
                comparison = compare(ours, PeerLoop(generator), rounds=12, calls=STEPS, pause=0.1)
                yield comparison.row(f"SmolLM2 in {name}, a token after {length:,}")


def bandwidth(_: webnn.MLContext) -> Iterator[str]:
    """A step must read every weight and the KV cache once. The peer is the quickest way found to read as many bytes."""
    for name, model, precision, _kind in list(variants(SmolLM.load()))[:2]:
        with webnn.create_context(device="cpu", precision=precision) as context, webnn.use(context):
            step, cache = model.compile(), model.empty_cache()
            size = _weight_bytes(model) + sum(x.shape[1] * x.shape[3] * 4 for x in cache) * (128 + 6 * STEPS)
            with Reader(size) as read:
                comparison = compare(Greedy(step, text()[:128], cache), read, rounds=12, calls=STEPS, pause=0.3)
        high, share, low = (1 / ratio for ratio in comparison.quartiles)
        reading = f"{duration(comparison.peer)}, at {size / comparison.peer / 1e9:.1f} GB/s"
        shares = f"{share:.0%} ({low:.0%}-{high:.0%})"
        yield f"| {name} | {size / 1e6:.0f} MB | {duration(comparison.ours)} | {reading} | {shares} |"


def _weight_bytes(model: SmolLM) -> int:
    """Tied weights count once."""
    held = {contents_of("bandwidth", parameter) for _, parameter in model.named_parameters()}
    parts = (vars(x.blocks).values() if x.blocks else [x.stored] for x in held)
    return sum(array.nbytes for arrays in parts for array in arrays if isinstance(array, np.ndarray))


class Greedy:
    def __init__(self, step: webnn.ConcreteFunction, prompt: Any, cache: Any) -> None:
        self._step, self._tokens, self._cache = step, prompt[None], cache
        self()

    def __call__(self) -> None:
        scores, self._cache = self._step(self._tokens, self._cache)
        self.scores = scores.numpy()[0, -1]
        self._tokens = np.array([[self.scores.argmax()]], np.int32)


class PeerLoop:
    """The peer's own loop, which must not have ended."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def __call__(self) -> None:
        self._generator.generate_next_token()
        if self._generator.is_done():
            raise RuntimeError("the peer has ended its text, so it would no longer be doing any work")


def perplexity(_: webnn.MLContext) -> Iterator[str]:
    windows = text()[: len(text()) // 512 * 512].reshape(-1, 1, 512)

    def of(scores_of: Any) -> float:
        losses = []
        for tokens in windows:
            scores = np.asarray(scores_of(tokens))[0, :-1]
            scores -= scores.max(1, keepdims=True)
            losses.append(np.log(np.exp(scores).sum(1)) - scores[np.arange(len(scores)), tokens[0, 1:]])
        return float(np.exp(np.mean(losses)))

    for name, model, precision, kind in variants(SmolLM.load()):
        session = onnxruntime.InferenceSession(MODELS / f"smollm2-{kind}/model.onnx")
        cache = model.empty_cache()
        feeds = {x.name: cache[0] for x in session.get_inputs()} | {"attention_mask": np.ones((1, 512), np.int64)}
        peer = of(lambda tokens: session.run(["logits"], feeds | {"input_ids": tokens.astype(np.int64)})[0])  # noqa: B023
        with webnn.create_context(device="cpu", precision=precision) as context, webnn.use(context):
            step = model.compile(every=True)
            ours = of(lambda tokens: step(tokens, cache)[0])  # noqa: B023
        yield f"| {name} | {ours:.2f} | {peer:.2f} | {ours / peer:.2f} |"
