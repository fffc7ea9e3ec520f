"""Ordinary uses of published packages: `python programs.py PROGRAM ENGINE RESULTS [FILE]`.

With the engine "webnn", our class is patched in before the package is imported. Nothing else differs.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import onnxruntime

SENTENCE = "The quick brown fox jumps over the lazy dog."


def piper_tts(voice):
    from piper import PiperVoice, SynthesisConfig

    loaded, without_noise = PiperVoice.load(voice), SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return [chunk.audio_float_array for chunk in loaded.synthesize(f"{SENTENCE} Hello there.", without_noise)]


def fastembed(folder):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    model = TextEmbedding(name, threads=2, specific_model_path=folder)
    return list(model.embed([SENTENCE, "Hello", "A second, longer batch. " * 20], batch_size=2))


def magika():
    from magika import Magika

    identifier = Magika()
    results = [
        identifier.identify_path(Path(__file__).parents[2] / x) for x in ("pyproject.toml", ".ci/run", "README.md")
    ]
    return [item for x in results for item in (str(x.output.label), np.float32(x.score))]


def rapidocr():
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    image = Image.new("RGB", (640, 160), "white")
    ImageDraw.Draw(image).text((20, 20), "Drop-in session\nfor 7 packages", fill="black", font_size=48)
    result = RapidOCR()(np.asarray(image))
    return [" ".join(result.txts), result.boxes, np.float32(result.scores)]


def faster_whisper(speech):
    from faster_whisper import decode_audio
    from faster_whisper.vad import get_speech_timestamps, get_vad_model

    audio = np.pad(decode_audio(speech), 32000)
    spans = [(x["start"], x["end"]) for x in get_speech_timestamps(audio)]
    return [np.array(spans), get_vad_model()(audio[: len(audio) // 512 * 512])]


def onnx_asr(folder, speech):
    """It runs Whisper through IO bindings, and its first feeds give one name to dimensions of two sizes."""
    import onnx_asr

    return [onnx_asr.load_model("whisper", folder).recognize(speech, language="en")]


def onnxruntime_extensions():
    """It registers a library of custom operators in its `SessionOptions`."""
    import onnx.parser
    from onnxruntime_extensions import OrtPyFunction

    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "ai.onnx.contrib": 1]>
        g (string[n] text, float[2, 2] x) => (string[n] upper, float[2, 2] y) {
            upper = ai.onnx.contrib.StringUpper(text)
            twice = Add(x, x)
            negative, positive = ai.onnx.contrib.NegPos(twice)
            y = Sub(positive, negative)
        }""")
    upper, y = OrtPyFunction.from_model(proto)(np.array(["drop", "in"]), np.float32([[1, -2], [3, -4]]))
    return [" ".join(upper), y]


def main(program, engine, results, *files):
    sessions = []
    if engine == "webnn":
        import webnn.onnx

        class Recorded(webnn.onnx.InferenceSession):
            def __init__(self, *args, **kwargs):
                super().__init__(*args, **kwargs)
                sessions.append([partition.kind for partition in self.partitions])

        onnxruntime.InferenceSession = Recorded
    Path(results).write_bytes(pickle.dumps((globals()[program](*files), sessions)))


if __name__ == "__main__":
    main(*sys.argv[1:])
