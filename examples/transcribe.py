"""Turn speech into text with Whisper, imported from ONNX. Nothing but the logits is read back from the device."""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import audio
import numpy as np
import onnx
from audio import Floats
from hub import download, load_tokenizer

import webnn
from webnn import MLTensor
from webnn.onnx import InferenceSession

REPOSITORY = "Xenova/whisper-tiny"
SILENCE = 1e-4  # -80 dB. Given nothing to hear, Whisper makes words up.


def settings(filename: str) -> Any:
    return json.loads(download(REPOSITORY, filename).read_text(encoding="utf-8"))


def without_attention_outputs(filename: str) -> onnx.ModelProto:
    """Load a model and drop those outputs, since attention is fused only where nothing reads its weights."""
    model = onnx.load(download(REPOSITORY, f"onnx/{filename}"))
    for output in [output for output in model.graph.output if "attentions" in output.name]:
        model.graph.output.remove(output)
    return model


def language_token(code: str) -> int:
    known = {name.strip("<|>"): int(token) for name, token in settings("generation_config.json")["lang_to_id"].items()}
    if code.lower() not in known:
        raise ValueError(f"unknown language {code!r}; the codes are: {' '.join(sorted(known))}")
    return known[code.lower()]


class Decoding:
    """The decoder's progress through one window. It owns the encoder's output and the KV cache."""

    def __init__(self, decoder: InferenceSession, encoded: MLTensor, empty: Floats) -> None:
        self.decoder, self.encoded, self.empty = decoder, encoded, empty
        self.past = [x.name for x in decoder.get_inputs() if x.name.startswith("past_key_values.")]
        self.cache: dict[str, MLTensor] = {}

    def step(self, token: int) -> Floats:
        """Take a token, and return the scores of the next."""
        # The first step makes the cross-attention cache. Later steps return only empty placeholders for it.
        renewed = [name for name in self.past if ".decoder." in name or not self.cache]
        logits, *present = self.decoder.run(
            ["logits", *(name.replace("past_key_values", "present") for name in renewed)],
            {
                "input_ids": np.array([[token]], np.int64),
                "encoder_hidden_states": self.encoded,
                "use_cache_branch": np.array([bool(self.cache)]),
                **(self.cache or dict.fromkeys(self.past, self.empty)),
            },
        )
        for name, tensor in zip(renewed, present, strict=True):
            if name in self.cache:
                self.cache[name].destroy()
            self.cache[name] = tensor
        return np.asarray(logits[0, -1])

    def close(self) -> None:
        for tensor in (self.encoded, *self.cache.values()):
            tensor.destroy()


class Whisper:
    def __init__(self, context: webnn.MLContext) -> None:
        config, self.rules = settings("config.json"), settings("generation_config.json")
        heads = config["decoder_attention_heads"]
        self.empty = np.zeros((1, heads, 0, config["d_model"] // heads), np.float32)
        self.bands = settings("preprocessor_config.json")["feature_size"]
        self.tokenizer = load_tokenizer(REPOSITORY)
        self.encoder = InferenceSession(
            without_attention_outputs("encoder_model.onnx"),
            context,
            {"batch_size": 1},
            preferred_output_location="ml-tensor",
        )
        self.decoder = InferenceSession(
            without_attention_outputs("decoder_model_merged.onnx"),
            context,
            {"batch_size": 1, "decoder_sequence_length": 1},  # Then the cache can grow in place.
            {"past_decoder_sequence_length": (0, config["max_target_positions"] - 1)},
            preferred_output_location={
                f"present.{layer}.{attention}.{part}": "ml-tensor"
                for layer in range(config["decoder_layers"])
                for attention in ("decoder", "encoder")
                for part in ("key", "value")
            },
        )

    def transcribe(self, samples: Floats, language: int | None = None) -> Iterator[str]:
        """The text of each window that is not silent. With no language token, the first of them decides."""
        for window in audio.windows(samples):
            if np.abs(window).max(initial=0) < SILENCE:
                continue
            features = audio.log_mel(window, self.bands)[None]
            (encoded,) = self.encoder.run(["last_hidden_state"], {"input_features": features})
            with closing(Decoding(self.decoder, encoded, self.empty)) as decoding:
                scores = decoding.step(self.rules["decoder_start_token_id"])
                language = language or max(self.rules["lang_to_id"].values(), key=scores.item)
                tokens = list(self.generate(decoding, language))
            yield self.tokenizer.decode(tokens).strip()

    def generate(self, decoding: Decoding, language: int) -> Iterator[int]:
        rules = self.rules
        prompt = [language, rules["task_to_id"]["transcribe"], rules["no_timestamps_token_id"]]
        for token in prompt:
            scores = decoding.step(token)
        scores[rules["begin_suppress_tokens"]] = -np.inf
        for _ in range(1 + len(prompt), rules["max_length"]):
            scores[rules["suppress_tokens"]] = -np.inf
            scores[rules["eos_token_id"] + 1 :] = -np.inf  # Languages, tasks and timestamps are not text.
            if (token := int(scores.argmax())) == rules["eos_token_id"]:
                return
            yield token
            scores = decoding.step(token)
        print(f"note: the next line reaches the limit of {rules['max_length']} tokens, and may be cut", file=sys.stderr)


def transcribe(path: Path, code: str | None, device: str | None) -> None:
    samples, language = audio.read(path), None if code is None else language_token(code)
    with webnn.create_context(device=device) as context:
        whisper = Whisper(context)
        start, heard = time.perf_counter(), False
        for line in whisper.transcribe(samples, language):
            print(line, flush=True)
            heard = True
        seconds = time.perf_counter() - start
    done = f"Transcribed {len(samples) / audio.RATE:.1f} s of audio on {context.device.name} in {seconds:.1f} s."
    print(f"\n{done}" if heard else f"note: {path} is silent", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a WAV file of any length; FLAC, Ogg and MP3 work too")
    parser.add_argument("--language", help="what is spoken, as a code such as en or de (default: detect it)")
    parser.add_argument("--device", help="one that `webnn devices` lists")
    options = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # Its encoding may lack a character.
    try:
        transcribe(options.file, options.language, options.device)
    except (OSError, ValueError, webnn.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
