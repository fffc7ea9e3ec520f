"""`webnn ship` for automatic-speech-recognition, against the pipeline of transformers with greedy decoding."""

import re
import shutil
from importlib import resources

import numpy as np
import pytest
import soundfile
import soxr
from ship_support import BACKENDS, browser_with, edit, ship, torch_and_transformers, webnn_ship
from sites import firefox_tab
from speech_support import LANGUAGES, RATE, babble, spoken, tiny_ctc, tiny_moonshine, tiny_whisper, transcriber, wav

from webnn._graph.signature import Signature
from webnn._ship.repository import open_repository
from webnn._ship.speech.recordings import samples_of
from webnn._ship.speech.whisper import Whisper
from webnn._ship.tasks import open_task

SENTENCES = [
    "Good morning, we are going to the park today.",
    "My brother has a red car and a small house.",
    "Thank you very much, and see you next week.",
]
# A script has these, and `given`. `heard` has the result's text, and what `onToken` was called with.
PRELUDE = """
    const open = async (name) => (await import(`/${name}/pipeline.mjs`)).pipeline({cache: false});
    const blob = async (url) => (await fetch(url)).blob();
    const floats = async (url) => new Float32Array(await (await fetch(url)).arrayBuffer());
    const failure = (promise) => promise.then(() => "no error", String);
    async function heard(task, audio, options) {
        const [pieces, streamed] = [[], []];
        const onToken = (piece, id) => (pieces.push(piece), streamed.push(id));
        return {...(await task(audio, {...options, onToken})), pieces, streamed};
    }
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Each tiny model, with its site beside it."""
    root = tmp_path_factory.mktemp("speech")
    cleaning = {"clean_up_tokenization_spaces": True, "do_lower_case": True}
    for model, weights in (
        (tiny_whisper(root / "whisper-model"), "float16"),
        (tiny_moonshine(root / "moonshine-model"), "float32"),
        (tiny_ctc(root / "wav2vec2-model", tokenizer=cleaning), "float32"),
    ):
        ship(model, root / model.name.removesuffix("-model"), weights=weights)
    return root


@pytest.fixture(scope="module", params=BACKENDS)
def tab(request, root):
    with browser_with(request.param) as chrome, chrome.tab(root) as tab:
        tab.backend = request.param
        yield tab


on_webnn = pytest.mark.parametrize("tab", ["webnn"], indirect=True)  # To save time, only some tests run on both.


def run(tab, script, **given):
    """Arrays and bytes become addresses, each of which can be fetched once."""

    def offered(x):
        return tab.offer(bytes(x)) if isinstance(x, bytes | np.ndarray) else x

    return tab.call(f"async (given) => {{ {PRELUDE} {script} }}", {name: offered(x) for name, x in given.items()})


def transcripts(tab, site, recordings, **options):
    """A recording is an array of samples, or the bytes of a file."""
    script = """
        const [task, results] = [await open(given.site), []];
        for (const [url, isFile] of given.inputs) {
            results.push(await heard(task, await (isFile ? blob : floats)(url), given.options));
        }
        task.model.destroy();
        return [task.model.backend, results];
    """
    inputs = [[tab.offer(bytes(x)), isinstance(x, bytes)] for x in recordings]
    backend, results = run(tab, script, site=site, inputs=inputs, options=options)
    assert backend == tab.backend
    for result in results:
        assert "".join(result["pieces"]) == result["text"]
    return [result["text"] for result in results]


def words(text):
    return re.findall(r"\w+", text.lower())


@pytest.fixture(scope="module")
def whisper_tiny(root):
    """The recordings, and their texts in Python. Speech lies across the end of the long one's first window."""
    ship("hf://openai/whisper-tiny", root / "tiny")
    first, second, third = map(spoken, SENTENCES)
    long = np.zeros(33 * RATE, np.float32)
    for second_mark, speech in ((0, first), (20, second), (28, third)):
        long[second_mark * RATE :][: len(speech)] = speech
    # Resamplers differ above 5 kHz, which can tip a word that the model cannot make out. It knows these.
    german = spoken("Guten Morgen, ich wohne in Deutschland.", "de", 44_100)
    stereo = np.outer(german, [1.4, 0.6]) + np.random.default_rng(0).normal(0, 0.002, (len(german), 2))
    transcribe = transcriber("openai/whisper-tiny")
    mono = soxr.resample(stereo.mean(axis=1), 44_100, RATE).astype(np.float32)
    return [wav(stereo, 44_100, "PCM_16"), long], [transcribe(mono), transcribe(long, return_timestamps=True)]


def test_whisper_tiny_agrees_with_transformers(tab, whisper_tiny):
    recordings, expected = whisper_tiny
    assert transcripts(tab, "tiny", recordings) == expected
    assert "morgen" in words(expected[0])
    assert words(expected[1])[-10:] == ["house", *words(SENTENCES[2])]


@pytest.mark.parametrize("options", [{}, {"language": "French"}])
@on_webnn
def test_any_whisper_agrees_at_any_length(tab, root, options):
    recordings = [babble(seconds, seed) for seed, seconds in enumerate([1 / RATE, 1.3, 2.005, 2.01, 7.7])]
    recordings.append(np.zeros(RATE, np.float32))
    transcribe = transcriber(root / "whisper-model")
    expected = [transcribe(x, **options) for x in recordings]
    assert transcripts(tab, "whisper", recordings, **options) == expected
    assert len(set(expected)) > 3


@on_webnn
def test_the_spectrogram_is_exact_however_the_weights_are_stored(tab, root):
    samples = babble(2)
    script = """
        const {graphs} = (await open("whisper")).model;
        const feeds = {samples: await floats(given.x), frames: Float32Array.of(200)};
        const {levels, peak} = await graphs.spectrogram.run(feeds);
        return [...levels].map((level) => (Math.max(level, peak[0] - 8) + 4) / 4);
    """
    found = run(tab, script, x=np.pad(samples, (200, 120), "reflect"))
    extractor = torch_and_transformers()[1].AutoFeatureExtractor.from_pretrained(root / "whisper-model")
    expected = extractor._np_extract_fbank_features(samples[None], "cpu")  # Its other form rounds to float32 too.
    np.testing.assert_allclose(found, expected.ravel(), atol=1e-4)


def test_ctc_agrees_and_overlaps_long_audio(tab, root):
    short, long = [babble(0.2), babble(3.1, 1)], babble(52, 2)
    transcribe = transcriber(root / "wav2vec2-model")
    expected = [*map(transcribe, short), transcribe(long, chunk_length_s=30), ""]
    assert transcripts(tab, "wav2vec2", [*short, long, babble(0.01)]) == expected
    assert min(map(expected[2].count, " .'")) > 0


@on_webnn
def test_moonshine_agrees_and_cuts_long_audio_at_a_pause(tab, root):
    pause = np.zeros(RATE // 10, np.float32)
    first, second = np.concatenate([babble(24), pause]), np.concatenate([pause, babble(8, 1)])
    transcribe = transcriber(root / "moonshine-model")
    short, long = transcripts(tab, "moonshine", [babble(1.3), np.concatenate([first, second])])
    assert short == transcribe(babble(1.3))
    assert long in [transcribe(first) + space + transcribe(second) for space in ("", " ")]


@pytest.mark.parametrize("site", ["whisper", "wav2vec2"])
def test_calls_can_overlap_and_be_aborted(tab, site):
    script = """
        const [task, long] = [await open(given.site), await floats(given.long)];
        const [a, b] = [long.slice(0, 20000), long.slice(20000, 45000)];
        const alone = [await task(a), await task(b)];
        const [running, waiting, timed] = [new AbortController(), new AbortController(), new AbortController()];
        let tokens = 0;
        const onToken = () => ++tokens === 2 && running.abort("running");
        const stopped = [task(long, {signal: running.signal, onToken}), task(a, {signal: waiting.signal})];
        const calls = [...stopped, task(a), task(b)];
        a.fill(NaN);
        waiting.abort("waiting");
        const first = await Promise.race(calls.map(failure));
        const outcomes = await Promise.all(calls.map((call) => call.catch((reason) => reason)));
        setTimeout(() => timed.abort("timed"));
        const others = [
            await failure(task(long, {signal: timed.signal})),
            await failure(task(b, {signal: AbortSignal.abort("before")})),
            await failure(task(b, {onToken() { throw "listener"; }})),
        ];
        return {alone, first, outcomes, tokens, others, after: await task(b)};
    """
    found = run(tab, script, site=site, long=babble(35))
    a, b = found.pop("alone")
    assert a != b
    assert found == {
        "first": "waiting",
        "outcomes": ["running", "waiting", a, b],
        "tokens": 2,
        "others": ["timed", "before", "listener"],
        "after": b,
    }


@on_webnn
def test_bad_input_is_named(tab):
    script = """
        const [task, english, x] = [await open("whisper"), await open("wav2vec2"), new Float32Array(9)];
        const calls = [
            task([0, 0]),
            task(Float32Array.of(0, NaN)),
            task(new Blob([])),
            task(new File(["This is a letter."], "letter.wav")),
            task("/missing.wav"),
            task(await blob(given.endless)),
            task(x, {language: "elvish"}),
            english(x, {language: "en"}),
            task(x, {onToken: 1}),
        ];
        return [await Promise.all(calls.map(failure)), await task(new Float32Array(0))];
    """
    errors, empty = run(tab, script, endless=wav(np.zeros(3000 * 3700, np.int16), 3000, "PCM_U8"))
    assert empty == {"text": ""}
    assert errors == [
        "TypeError: The audio must be a URL, a Blob, or a mono Float32Array at 16 kHz, not Array.",
        "RangeError: Sample 1 of the audio is NaN, but samples should be from -1 to 1.",
        "TypeError: The recording is empty.",
        "TypeError: letter.wav holds no audio that this browser can decode.",
        "Error: /missing.wav could not be fetched: the server answered 404.",
        "RangeError: The recording lasts 62 minutes, and the limit for a file is 60. Split it into parts.",
        'RangeError: This model lacks the language "elvish". It has de, en, fr.',
        "TypeError: This model has no choice of language, so leave out the option language.",
        "TypeError: onToken must be of the type Function, not a number.",
    ]


@on_webnn
def test_a_worker_takes_samples_and_explains_files(tab, root):
    (root / "listener.mjs").write_text("""
        import {pipeline} from "./whisper/pipeline.mjs";
        onmessage = async ({data}) => {
            const task = await pipeline({cache: false});
            postMessage([(await task(data)).text, await task(new Blob(["x"])).catch(String)]);
        };
    """)
    script = """
        const worker = new Worker("/listener.mjs", {type: "module"});
        worker.postMessage(await floats(given.x));
        const {data} = await new Promise((onmessage, onerror) => Object.assign(worker, {onmessage, onerror}));
        worker.terminate();
        return data;
    """
    text, error = run(tab, script, x=babble(1))
    assert text == transcriber(root / "whisper-model")(babble(1))
    assert "Decode the file on the page's main thread" in error


@on_webnn
def test_verification_judges_the_browsers_tokens(tab, root):
    script = "return heard(await open(given.site), await blob(given.file))"
    for site in ("whisper", "moonshine", "wav2vec2"):
        task = open_task(open_repository(str(root / f"{site}-model")), None)
        (sample,) = task.samples([])
        result = run(tab, script, site=site, file=sample.input)
        assert task.compare(sample, result).difference == 0
        assert task.compare(sample, result | {"text": result["text"] + "!"}).difference == 1
        other = run(tab, script, site=site, file=wav(babble(1.5)))
        assert task.compare(sample, other).difference > 0.05


def test_firefox_mixes_and_resamples(tmp_path):
    shutil.copy(str(resources.files("webnn._ship") / "runtime" / "audio.mjs"), tmp_path)
    hertz, times = np.array([440, 1000]), np.arange(44_100)[:, None] / 44_100
    above_the_band = 0.2 * np.sin(2 * np.pi * 12_000 * times)
    soundfile.write(tmp_path / "a.wav", 0.5 * np.sin(2 * np.pi * hertz * times) + above_the_band, 44_100)
    with firefox_tab(tmp_path) as tab:
        found = tab.call("async () => [...await (await import('/audio.mjs')).decodeAudio('/a.wav')]", None)
    expected = 0.5 * np.sin(2 * np.pi * hertz * np.arange(RATE)[:, None] / RATE).mean(axis=1)
    assert abs(len(found) - RATE) <= 1
    np.testing.assert_allclose(found[100 : RATE - 100], expected[100:-100], atol=0.02)


def test_whisper_converts_from_onnx_files():
    """The conversion refuses a decoder whose logits are not those of ONNX Runtime."""
    conversion = open_task(open_repository("hf://Xenova/whisper-tiny"), None).convert()
    assert conversion.origin == "onnx/encoder_model.onnx and onnx/decoder_model_merged.onnx"
    cross = {name: x.shape for name, x in conversion.graphs["decoder"].inputs.items() if name.startswith("cross.")}
    assert cross == {name: x.shape for name, x in conversion.graphs["encoder"].outputs.items()}
    assert len(cross) == 2 * 4
    conditions = Signature(conversion.graphs["decoder"]).conditions
    assert {dimension.name for condition in conditions for dimension in condition.dimensions()} <= {"room"}


@pytest.mark.parametrize(
    ("languages", "changes", "expected"),
    [
        ([], {}, []),
        ([], {"forced_decoder_ids": [[1, 72]]}, []),
        (LANGUAGES, {"forced_decoder_ids": None}, [None]),
        (LANGUAGES, {"forced_decoder_ids": [[1, 71], [2, 73]]}, ["<|de|>", "<|translate|>"]),
        (LANGUAGES, {"language": "french"}, ["<|fr|>", "<|transcribe|>"]),
        (LANGUAGES, {"task": "translate"}, [None, "<|translate|>"]),
    ],
)
def test_the_prompt_follows_the_generation_settings(tmp_path, languages, changes, expected):
    """None stands for the language that is detected."""
    edit(tiny_whisper(tmp_path, languages=languages) / "generation_config.json", **changes)
    whisper = Whisper(open_repository(str(tmp_path)))
    found = [token and whisper.tokenizer.convert_ids_to_tokens(token) for token in whisper.prompt]
    assert found == ["<|startoftranscript|>", *expected]


def test_the_users_recordings_become_samples(root, tmp_path):
    soundfile.write(path := tmp_path / "a.flac", np.outer(np.ones(3 * 44_100), [0.1, 0.3]), 44_100)
    (sample,) = open_task(open_repository(str(root / "whisper-model")), None).samples([str(path)])
    assert sample.label == f"the first 2 s of {path}"
    np.testing.assert_allclose(samples_of(sample)[200:-200], np.full(2 * RATE - 400, 0.2), atol=1e-3)
    (tmp_path / "letter.wav").write_text("This is a letter.")
    for name, cause in (("letter.wav", "cannot be read as WAV"), ("missing.wav", "No such file")):
        assert cause in webnn_ship(root / "whisper-model", tmp_path / "site", "--input", tmp_path / name).output


@pytest.mark.parametrize(
    ("model", "file", "changes", "cause"),
    [
        ("whisper", "preprocessor_config.json", {"sampling_rate": 8000}, "sampling_rate 8000"),
        ("whisper", "preprocessor_config.json", {"dither": 0.5}, "dither 0.5"),
        ("whisper", "preprocessor_config.json", {"feature_size": 80}, "[80, 200], but the model takes [128, 200]"),
        ("whisper", "generation_config.json", {"condition_on_prev_tokens": True}, "condition_on_prev_tokens=True"),
        ("whisper", "generation_config.json", {"language": "welsh"}, "language='welsh'"),
        ("whisper", "generation_config.json", {"forced_decoder_ids": [[2, 5]]}, "leave gaps"),
        ("wav2vec2", "preprocessor_config.json", {"feature_extractor_type": "SeamlessM4TFeatureExtractor"}, "Seamless"),
        ("wav2vec2", "config.json", {"model_type": "bert"}, "is a bert model"),
    ],
)
def test_what_cannot_be_honoured_is_refused(root, tmp_path, model, file, changes, cause):
    path = shutil.copytree(root / f"{model}-model", tmp_path / "model") / file
    edit(path, **changes)
    result = webnn_ship(path.parent, tmp_path / "site", "--no-verify")
    assert result.exit_code != 0
    assert cause in result.output
    assert not (tmp_path / "site").exists()
