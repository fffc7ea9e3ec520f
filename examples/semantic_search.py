"""Rank sentences by how near their meaning is to a query, with all-MiniLM-L6-v2."""

from __future__ import annotations

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from minilm import MAX_TOKENS, MiniLM, Tokens

import webnn

QUERY = "How do I stop my bread from going stale?"
SENTENCES = [
    "Keep the loaf in a cloth bag, cut side down, and freeze what you will not eat this week.",
    "Sourdough rises slowly because wild yeast is less active than baker's yeast.",
    "Cached pages go stale, so give each one an expiry time.",
    "Herbs stay fresh for longer in a glass of water.",
    "The night train to Vienna leaves from platform nine.",
    "A neural network is a graph of operators on tensors.",
    "Most bicycle punctures come from tyres with too little air.",
    "Octopuses can taste with their arms.",
]
BATCH = 32


def read_sentences(path: Path) -> list[str]:
    """The lines of a UTF-8 or UTF-16 file that are not blank."""
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text (see byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text (it holds NUL bytes); save it as UTF-8")
    if not (sentences := [line.strip() for line in text.splitlines() if line.strip()]):
        raise ValueError(f"{path} holds no sentences")
    return sentences


def search(query: str, sentences: list[str], device: str | None, top: int) -> None:
    with webnn.create_context(device=device) as context, webnn.use(context):
        embed, tokenize = MiniLM.load().compile(), Tokens()
        start = time.perf_counter()
        texts = [query, *sentences]
        batches = [tokenize(texts[at : at + BATCH]) for at in range(0, len(texts), BATCH)]
        vectors = np.concatenate([embed(**batch).numpy() for batch in batches])
        seconds = time.perf_counter() - start
    if long := sum(int((batch["attention_mask"].sum(axis=1) == MAX_TOKENS).sum()) for batch in batches):
        print(f"note: {long} of the texts reach the limit, and only {MAX_TOKENS} tokens of each count", file=sys.stderr)
    scores = vectors[1:] @ vectors[0]
    print(f"{query}\n")
    for index in np.argsort(-scores)[:top]:
        print(f"{scores[index]:7.3f}  {sentences[index]}")
    print(f"\nEmbedded {len(texts)} texts on {context.device.name} in {seconds * 1000:.0f} ms.", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("--file", type=Path, help="the sentences to search, one on each line")
    parser.add_argument("--top", type=int, default=10, help="how many to show (default: %(default)s)")
    parser.add_argument("--device", help="one that `webnn devices` lists")
    options = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # Its encoding may lack a character.
    if options.top < 1:
        parser.error("--top must be at least 1")
    try:
        search(options.query, read_sentences(options.file) if options.file else SENTENCES, options.device, options.top)
    except (OSError, ValueError, webnn.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
