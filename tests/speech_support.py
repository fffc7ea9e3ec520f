"""Recordings, and tiny random speech models, for the tests of automatic-speech-recognition."""

import functools
import io
import json
import subprocess

import numpy as np
import soundfile
import soxr
from ship_support import tiny_tokenizer, torch_and_transformers
from sites import program

RATE = 16_000
LANGUAGES = ["<|en|>", "<|de|>", "<|fr|>"]
CTC_SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "conv_dim": (8, 8, 8),
    "conv_kernel": (16, 8, 8),
    "conv_stride": (10, 8, 8),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}


def spoken(text, voice="en-us", rate=RATE):
    command = [program("espeak-ng"), "-v", voice, "-s", "140", "--stdout", text]
    samples, own_rate = soundfile.read(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout))
    return 0.6 * soxr.resample(samples, own_rate, rate).astype(np.float32)


def babble(seconds, seed=0):
    """Tones that change ten times in a second, in noise."""
    rng, count = np.random.default_rng(seed), round(seconds * RATE)
    hertz, gains = (rng.uniform(*limits, count // 1600 + 1).repeat(1600)[:count] for limits in ((80, 4000), (0, 0.7)))
    return (gains * np.sin(2 * np.pi * hertz.cumsum() / RATE) + rng.normal(0.01, 0.001, count)).astype(np.float32)


def wav(samples, rate=RATE, subtype="FLOAT"):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format="WAV")
    return file.getvalue()


@functools.cache
def transcriber(model):
    """The pipeline of transformers. By default it would search with five beams."""
    _, transformers = torch_and_transformers()
    pipeline = transformers.pipeline("automatic-speech-recognition", str(model), dtype="float32", device="cpu")

    def transcribe(samples, **options):
        return pipeline(samples, **({} if pipeline.type == "ctc" else {"num_beams": 1}), **options)["text"]

    return transcribe


def _save(folder, model, *parts):
    """With the usual small weights, the text would hardly depend on the audio. These are exact in float16."""
    torch, _ = torch_and_transformers()
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1 and "embed_positions" not in name:
            torch.nn.init.normal_(parameter, std=(4 if "encoder_attn" in name else 2) * parameter[0].numel() ** -0.5)
        parameter.data = parameter.data.half().float()
    for part in (model, *parts):
        part.save_pretrained(folder)
    return folder


def tiny_whisper(folder, bins=128, languages=LANGUAGES):
    """Its window has two seconds."""
    torch, transformers = torch_and_transformers()
    torch.manual_seed(0)
    words = ["Ġ", "Ã", "©", *(f"Ġ{a}{b}" for a in "bdgklmnprst" for b in "aeiou"), *"abcdefghij"]
    specials = ["<|startoftranscript|>", *languages, "<|translate|>", "<|transcribe|>", "<|notimestamps|>"]
    vocabulary = {token: index for index, token in enumerate([*words, "<|endoftext|>"])}
    tokenizer = transformers.WhisperTokenizer(vocab=vocabulary, merges=[], extra_special_tokens=specials)
    tokenizer.add_tokens([f"<|{index / 50:.2f}|>" for index in range(101)])
    ids, end = tokenizer.get_vocab(), len(words)
    tokens = {"decoder_start_token_id": end + 1, "eos_token_id": end, "bos_token_id": end, "pad_token_id": end}
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = transformers.WhisperConfig(
        vocab_size=len(ids),
        num_mel_bins=bins,
        d_model=16,
        max_source_positions=100,
        max_target_positions=24,
        tie_word_embeddings=False,
        begin_suppress_tokens=None,
        **{f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()},
        **tokens,
    )
    extractor = transformers.WhisperFeatureExtractor(feature_size=bins, chunk_length=2)
    _save(folder, transformers.WhisperForConditionalGeneration(config), tokenizer, extractor)
    settings = {
        "max_length": 24,
        "no_timestamps_token_id": ids["<|notimestamps|>"],
        "max_initial_timestamp_index": 10,
        "begin_suppress_tokens": [0, end],
        "suppress_tokens": [5, 9, *(ids[token] for token in specials[:-1])],
        "is_multilingual": bool(languages),
    }
    if languages:
        settings["lang_to_id"] = {token: ids[token] for token in languages}
        settings["task_to_id"] = {task: ids[f"<|{task}|>"] for task in ("translate", "transcribe")}
        settings["forced_decoder_ids"] = [[1, None], [2, ids["<|transcribe|>"]]]
    (folder / "generation_config.json").write_text(json.dumps(tokens | settings))
    return folder


def tiny_ctc(folder, model_type="wav2vec2", normalizes=True, tokenizer=(), **settings):
    torch, transformers = torch_and_transformers()
    torch.manual_seed(0)
    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", *"'.,NTSVEÉ"]
    folder.mkdir(exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    config = transformers.AutoConfig.for_model(model_type, vocab_size=len(tokens), **(CTC_SIZES | settings))
    return _save(
        folder,
        transformers.AutoModelForCTC.from_config(config),
        transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json", **dict(tokenizer)),
        transformers.Wav2Vec2FeatureExtractor(do_normalize=normalizes),
    )


def tiny_moonshine(folder):
    torch, transformers = torch_and_transformers()
    torch.manual_seed(0)
    tokenizer, sizes = tiny_tokenizer(), {"num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.MoonshineConfig(
        vocab_size=len(tokenizer),
        hidden_size=20,
        intermediate_size=16,
        pad_head_dim_to_multiple_of=8,
        tie_word_embeddings=False,
        bos_token_id=0,
        decoder_start_token_id=0,
        **{f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()},
    )
    model = transformers.MoonshineForConditionalGeneration(config)
    model.generation_config.max_length = 12
    return _save(folder, model, tokenizer, transformers.Wav2Vec2FeatureExtractor(do_normalize=False))
