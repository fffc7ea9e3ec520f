"""Chat with SmolLM2-135M-Instruct. Give a question, or none to be asked for them."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator

import numpy as np
from hub import load_tokenizer
from smollm import REPOSITORY, SmolLM

import webnn

SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"  # What it was tuned with.


class Chat:
    def __init__(self, model: SmolLM) -> None:
        self.step, self.cache, self.end = model.compile(), model.empty_cache(), model.config["eos_token_id"]
        self.context_length = model.config["max_position_embeddings"]
        self.tokenizer = load_tokenizer(REPOSITORY)
        # The tokens that the model has not read yet, and so are not in the cache.
        self.unseen = self.encode(f"<|im_start|>system\n{SYSTEM}")

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text).ids)

    def reply(self, question: str, limit: int) -> Iterator[int]:
        """The tokens of the reply, by greedy decoding."""
        self.unseen += self.encode(f"<|im_end|>\n<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n")
        for _ in range(limit):
            if self.cache[0].shape[2] + len(self.unseen) > self.context_length:
                raise ValueError(f"the conversation has outgrown the model's {self.context_length} tokens")
            scores, self.cache = self.step(np.array([self.unseen], np.int32), self.cache)
            token = int(scores.numpy().argmax())
            self.unseen = [] if token == self.end else [token]
            if token == self.end:
                return
            yield token
        print(f" [cut at {limit} tokens]", end="", file=sys.stderr)

    def answer(self, question: str, limit: int) -> None:
        tokens, shown, start = list[int](), 0, 0.0
        for token in self.reply(question, limit):
            tokens.append(token)
            start = start or time.perf_counter()
            text = self.tokenizer.decode(tokens).rstrip("\ufffd")  # A character may take several tokens.
            print(text[shown:], end="", flush=True)
            shown = len(text)
        print()
        if len(tokens) > 1:
            print(f"({(len(tokens) - 1) / (time.perf_counter() - start):.0f} tokens a second)", file=sys.stderr)


def questions() -> Iterator[str]:
    while True:
        try:
            yield input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?")
    parser.add_argument("--bits", type=int, choices=(4, 8), help="quantize the weights, and multiply in 8 bits")
    parser.add_argument("--limit", type=int, default=256, help="the most tokens in a reply (default: %(default)s)")
    parser.add_argument("--device", help="one that `webnn devices` lists")
    options = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # Its encoding may lack a character.
    try:
        context = webnn.create_context(device=options.device, precision="reduced" if options.bits else "full")
        with context, webnn.use(context):
            chat = Chat(webnn.quantize(SmolLM.load(), options.bits) if options.bits else SmolLM.load())
            for question in filter(str.strip, [options.question] if options.question else questions()):
                chat.answer(question, options.limit)
    except (OSError, ValueError, webnn.Error) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
