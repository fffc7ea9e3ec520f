"""Rewriting a tokenizer's steps into those that `@huggingface/tokenizers` 0.2 runs as the Python library does."""

from __future__ import annotations

import base64
import unicodedata
from collections.abc import Callable
from typing import Any, TypeAlias

import tokenizers

from .._errors import NotSupportedError

Step: TypeAlias = dict[str, Any]

_NORMALIZERS = "BertNormalizer Lowercase NFC NFD NFKC NFKD Prepend Replace Strip StripAccents".split()
_PRE_TOKENIZERS = ("ByteLevel", "Digits", "FixedLength")
_RARE_IDEOGRAPHS = "[\U00020000-\U0002a6df\U0002a700-\U0002b81f\U0002b920-\U0002ceaf\U0002f800-\U0002fa1f]"
_PUNCTUATION = r"[\p{P}\u0021-\u002f\u003a-\u0040\u005b-\u0060\u007b-\u007e]"
_WORD = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\u200c\u200d"
_NFKC_TRIAL = "Ae\u0301\u00df\u0130\uff21\ufb01\u00bd\u2026"


def for_javascript(definition: Step) -> Step:
    """The content of a tokenizer.json that gives the same tokens."""
    return definition | {
        "normalizer": _rewritten(definition["normalizer"], "normalizers", _normalizers),
        "pre_tokenizer": _rewritten(definition["pre_tokenizer"], "pretokenizers", _pre_tokenizers),
    }


def _rewritten(step: Step | None, members: str, rewrite: Callable[[Step], list[Step]]) -> Step | None:
    if step is None:
        return None
    steps = [_rewritten(x, members, rewrite) for x in step[members]] if step["type"] == "Sequence" else rewrite(step)
    return steps[0] if len(steps) == 1 else {"type": "Sequence", members: steps}


def _normalizers(step: Step) -> list[Step]:
    if step["type"] == "Precompiled":  # The library ignores SentencePiece's table, and assumes its usual rule.
        exact = tokenizers.normalizers.Precompiled(base64.b64decode(step["precompiled_charsmap"])).normalize_str
        if exact(_NFKC_TRIAL) != unicodedata.normalize("NFKC", _NFKC_TRIAL):
            raise _lacking("a SentencePiece normalization other than NFKC")
        return [step | {"precompiled_charsmap": None}]
    if step["type"] not in _NORMALIZERS:
        raise _lacking(f"the normalizer {step['type']}")
    before = []
    if step["type"] == "Lowercase" or step.get("lowercase"):  # JavaScript has a rule for a sigma that ends a word.
        before.append(_replace("\u03a3", "\u03c3"))
    if step.get("handle_chinese_chars"):  # The library misses the ideographs beyond 16 bits.
        before.append(_replace(f"(?={_RARE_IDEOGRAPHS})|(?<={_RARE_IDEOGRAPHS})", " "))
    return [*before, step]


def _pre_tokenizers(step: Step) -> list[Step]:
    match step:
        case {"type": "Whitespace"}:  # The library's version knows only the letters of ASCII.
            return [_split(rf"[{_WORD}]+|[^{_WORD}\s]+", "Removed") | {"invert": True}]
        case {"type": "WhitespaceSplit"}:  # Here and below, the library takes JavaScript's spaces for Unicode's.
            return [_split(r"\s+", "Removed")]
        case {"type": "BertPreTokenizer"}:
            return [_split(r"\s+", "Removed"), _split(_PUNCTUATION, "Isolated")]
        case {"type": "Metaspace", "replacement": mark}:
            return [step, *[_split(_literal(mark), "MergedWithNext")] * step.get("split", True)]
        case {"type": "CharDelimiterSplit", "delimiter": delimiter}:
            return [_split(_literal(delimiter), "Removed")]
        case {"type": "Punctuation", "behavior": behavior}:
            return [_split(_PUNCTUATION, behavior)]
        case {"type": "Split", "behavior": "Removed", "pattern": {"String": text}}:  # The library would keep the text.
            return [step | {"pattern": {"Regex": _literal(text)}}]
        case {"type": "Split", "behavior": "Removed"}:
            return [step]
        case {"type": "Split", "behavior": "Isolated"}:
            return [step | {"invert": False}]
        case {"type": "Split", "behavior": behavior, "invert": False, "pattern": {"String": text}} if len(text) == 1:
            return [_split(_literal(text), behavior)]
        case {"type": kind} if kind in _PRE_TOKENIZERS:
            return [step]
    raise _lacking(f"the pre-tokenizer {step['type']} {step.get('behavior', '')}".rstrip())


def _split(pattern: str, behavior: str) -> Step:
    """The library has only two behaviours. The others can be written with those, for a pattern of one character."""
    pattern, behavior = {
        "MergedWithPrevious": (f"(?<={pattern})", "Removed"),
        "MergedWithNext": (f"(?={pattern})", "Removed"),
        "Contiguous": (f"{pattern}+", "Isolated"),
    }.get(behavior, (pattern, behavior))
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}


def _literal(text: str) -> str:
    return "".join(f"\\u{ord(character):04x}" if character.isascii() else character for character in text)


def _replace(pattern: str, content: str) -> Step:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def _lacking(what: str) -> NotSupportedError:
    return NotSupportedError(f"the model's tokenizer has {what}, which @huggingface/tokenizers lacks")
