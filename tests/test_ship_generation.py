"""The task text-generation in browsers, against `generate` of transformers."""

import collections
import dataclasses
import types

import numpy as np
import pytest
from generation_support import tiny_model
from ship_support import BACKENDS, CORPUS, browser_with, results_in, ship, tiny_tokenizer, torch_and_transformers
from support import unavailable

from webnn._export.engine_files import find_engine
from webnn._ship.decoding.rules import Rules
from webnn._ship.repository import open_repository
from webnn._ship.site import write_site
from webnn._ship.task import Sample
from webnn._ship.tasks import open_task

CONTEXT = 150  # Its last page overlaps the one before.
TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'tool' %}{{ raise_exception('No tools') }}{% endif %}"
    "{{ bos_token }}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token }}assistant:{% endif %}"
)
# `open(settings)` gives a pipeline with some settings changed, and `runs` has each run of its decoder.
SETUP = """async () => {
  const {pipeline, definition} = await import("/pipeline.mjs");
  const usual = definition.settings;
  globalThis.runs = [];
  globalThis.open = async (settings) => {
    definition.settings = {...usual, ...settings};
    const task = await pipeline();
    const {decoder} = task.model.graphs, {run} = decoder;
    decoder.run = (feeds, options) => (runs.push(feeds.start[0]), run(feeds, options));
    return task;
  };
  globalThis.failure = (promise) => promise.then(() => "none", (error) => `${error.name}: ${error.message}`);
  globalThis.task = await open();
  return task.model.backend;
}"""


def user(text):
    return {"role": "user", "content": text}


def generated(model, tokenizer, prompt, count, **settings):
    """What transformers gives, in the form of the pipeline's result."""
    torch, _ = torch_and_transformers()
    is_plain = isinstance(prompt, str)
    ids = (
        tokenizer(prompt) if is_plain else tokenizer.apply_chat_template(prompt, add_generation_prompt=True)
    ).input_ids
    given = torch.tensor([ids])
    output = model.generate(given, attention_mask=torch.ones_like(given), max_new_tokens=count, **settings)
    tokens, stop = output[0, len(ids) :].tolist(), settings.get("eos_token_id", [2])
    text = tokenizer.decode(tokens, skip_special_tokens=True)
    return {"text": text, "tokens": tokens, "finishReason": "stop" if tokens[-1] in stop else "length"}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder, site = tmp_path_factory.mktemp("model"), tmp_path_factory.mktemp("site")
    tokenizer = tiny_tokenizer(template="<s> $A", chat_template=TEMPLATE)
    sizes = {"num_key_value_heads": 2, "max_position_embeddings": CONTEXT, "tie_word_embeddings": True}
    model = tiny_model(folder, "llama", tokenizer, **sizes)
    task = open_task(open_repository(str(folder)), None)
    conversion = task.convert()
    settings = {**conversion.settings, "cache": {"page": 32, "rooms": [32, CONTEXT - 32]}}  # So that the room grows.
    write_site(task, dataclasses.replace(conversion, settings=settings), site, None, find_engine(True))
    with (site / "pipeline.mjs").open("a") as stream:
        stream.write("export {definition};")

    def expected(prompt, count, **settings):
        return generated(model, tokenizer, prompt, count, **settings)

    return types.SimpleNamespace(site=site, model=model, tokenizer=tokenizer, task=task, expected=expected)


@pytest.fixture(scope="class", params=BACKENDS)
def page(request, tiny):
    """A function that runs the body of an async function, whose argument is `x`."""
    with browser_with(request.param) as chrome, chrome.tab(tiny.site) as tab:
        assert tab.call(SETUP, None) == request.param
        yield lambda body, x=None: tab.call(f"async (x) => {{ {body} }}", x)


class TestInBrowsers:
    def test_greedy_tokens(self, page, tiny):
        long = " ".join(CORPUS[:2])
        # They grow, repeat, and go back within the page and to before it.
        prompts = ["", "A", CORPUS[1], long, long, long[:-6] + "?", long[:60], [user(CORPUS[1])], "A"]
        found = page("return task(x, {maxNewTokens: 36})", prompts)
        assert found == [tiny.expected(prompt, 36) for prompt in prompts]

    def test_a_longer_prompt_reads_only_what_is_new(self, page, tiny):
        first = [user(" ".join(CORPUS[::2]))]
        second = [*first, {"role": "assistant", "content": "No."}, user("Why?")]
        script = "await task(x[0], {maxNewTokens: 2}); runs = []; return [await task(x[1], {maxNewTokens: 5}), runs]"
        found, starts = page(script, [first, second])
        assert found == tiny.expected(second, 5)
        assert min(starts) >= 64

    def test_the_context_fills(self, page, tiny):
        prompt = "~" * (CONTEXT - 41)
        found = page("return task(x, {maxNewTokens: Infinity})", prompt)
        assert found == tiny.expected(prompt, 40) | {"finishReason": "context"}
        assert page("return failure(task(x))", "~" * (CONTEXT - 1)) == (
            "RangeError: The context is full: the prompt has 150 tokens, and it and the reply must fit in 150."
        )

    def test_pieces_hold_whole_characters(self, page, tiny):
        text = "é 😀 今日 \ufffd!"
        ids = tiny.tokenizer("Z" + text, add_special_tokens=False).input_ids
        biases = [[ids[: end + 1], 100.0 * end] for end in range(1, len(ids))]  # These dictate the text.
        script = """const task = await open({rules: x.rules}), calls = [];
            const {text} = await task("Z", {maxNewTokens: x.count, onToken: (...call) => calls.push(call)});
            return [text, calls];"""
        rules = Rules({"sequence_bias": biases}, "").settings()
        found, calls = page(script, {"rules": rules, "count": len(ids) - 1})
        assert found == "".join(piece for piece, _ in calls) == text
        assert [id for _, id in calls] == ids[1:]

    def test_generation_settings(self, page, tiny):
        plain = tiny.expected(CORPUS[0], 24)["tokens"]
        cases = [
            {"eos_token_id": [2, plain[3]]},
            {"eos_token_id": [plain[0], plain[3]], "min_new_tokens": 6},
            {"repetition_penalty": 1.7},
            {"no_repeat_ngram_size": 1, "forced_eos_token_id": 2},
            {"suppress_tokens": plain[2:4], "begin_suppress_tokens": plain[:1]},
            {"bad_words_ids": [plain[1:3]], "sequence_bias": [[plain[5:6], -3.0]], "no_repeat_ngram_size": 2},
        ]
        for case in cases:
            rules = Rules({"eos_token_id": 2} | case, "")
            found = page("return (await open({rules: x[0]}))(x[1], {maxNewTokens: 24})", [rules.settings(), CORPUS[0]])
            assert found == tiny.expected(CORPUS[0], 24, **case), case
            assert found["tokens"] != plain

    def test_sampling(self, page, tiny):
        torch, _ = torch_and_transformers()
        script = """const draws = [];
            const draw = async (seed) => (await task("A", {...x, seed, maxNewTokens: 1})).tokens[0];
            for (let seed = 0; seed < 150; seed++) draws.push(await draw(seed));
            const texts = [1, 1, 2].map((seed) => task("A", {temperature: 2, seed, maxNewTokens: 9}));
            return [draws, await Promise.all(texts)];"""
        draws, texts = page(script, {"temperature": 0.7, "topK": 6, "topP": 0.8})
        assert texts[0] == texts[1] != texts[2]
        options = {"temperature": 0.7, "top_k": 6, "top_p": 0.8, "output_scores": True, "return_dict_in_generate": True}
        output = tiny.model.generate(
            torch.tensor([tiny.tokenizer("A").input_ids]), do_sample=True, max_new_tokens=1, **options
        )
        chances = {id: x for id, x in enumerate(output.scores[0][0].softmax(0).tolist()) if x}
        counts = collections.Counter(draws)
        assert counts.keys() == chances.keys()
        assert len(counts) > 1
        for id, chance in chances.items():
            assert abs(counts[id] - 150 * chance) < 3 * np.sqrt(150 * chance * (1 - chance))

    def test_sampling_options_warn_without_a_temperature(self, page):
        script = """const {warn} = console, warnings = [];
            console.warn = (text) => warnings.push(text);
            for (const options of x) await task("A", {maxNewTokens: 1, ...options});
            console.warn = warn;
            return warnings;"""
        (warning,) = page(script, [{}, {"topP": 0.5, "seed": 1}, {"topP": 0.5, "temperature": 0}])
        assert warning.endswith("these have no effect: topP, seed.")

    def test_aborting_leaves_it_usable(self, page, tiny):
        script = """const stop = new AbortController(), {signal} = stop, {port1, port2} = new MessageChannel();
            port1.onmessage = () => stop.abort(new Error("enough")); // As a Worker would hear of it.
            let count = 0;
            const onToken = () => ++count === 3 && port2.postMessage(null);
            const calls = [task(x, {signal, onToken}), task("A", {signal}), task(x, {onToken: () => null.x})];
            return [await Promise.all(calls.map(failure)), count, await task(x, {maxNewTokens: 9})];"""
        failures, count, after = page(script, CORPUS[0])
        assert failures[:2] == ["Error: enough"] * 2
        assert failures[2].startswith("TypeError")
        assert count <= 4
        assert after == tiny.expected(CORPUS[0], 9)

    def test_bad_calls(self, page):
        calls = {
            "task(7)": "TypeError: The prompt must be a string or an array of messages, not a number.",
            "task([{role: 'user'}])": "TypeError: Message 0 must have a role and a content that are strings.",
            "task([{role: 'tool', content: ''}])": "Error: No tools",
            "task('A', {temperature: -1})": "TypeError: temperature must be a number of at least 0, not -1.",
            "task('A', {topP: '1'})": "TypeError: topP must be a number above 0 and at most 1, not a string.",
            "task('A', {max_new_tokens: 1})": 'TypeError: There is no option "max_new_tokens".',
            "(await open({template: null}))([{role: 'user', content: ''}])": "NotSupportedError: This model has no",
            "(await open({vocabularySize: 2}))('</s>')": 'RangeError: The text holds the token "</s>"',
        }
        for call, message in calls.items():
            assert page(f"return failure({call})").startswith(message)


def test_the_difference_counts_a_wrong_token(tiny):
    sample, right = Sample("", CORPUS[0]), tiny.expected(CORPUS[0], 6)
    wrong = right | {"tokens": [*right["tokens"][:3], 3, *right["tokens"][4:]]}
    assert tiny.task.compare(sample, right).difference == 0
    assert tiny.task.compare(sample, wrong).difference > 0.01


def test_a_tied_embedding_is_stored_once(tiny):
    assert (tiny.site / "weights.bin").stat().st_size < 1.05 * 4 * tiny.model.num_parameters()


@pytest.mark.timeout(900)
def test_smollm2(tmp_path):
    _, transformers = torch_and_transformers()
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    except OSError as error:
        unavailable(f"{name} cannot be downloaded: {error}")
    first = [user("Où est São Paulo ? 😀 Answer in one word, and then say goodbye.")]
    reply = generated(model, tokenizer, first, 8)
    second = [*first, {"role": "assistant", "content": reply["text"]}, user("Write two emoji.")]
    expected = [reply, *(generated(model, tokenizer, prompt, 8) for prompt in (second, "🎉🎂🎉🎂🎉"))]
    del model
    ship(f"hf://{name}", tmp_path)
    for backend in BACKENDS:
        assert results_in(backend, tmp_path, [first, second, "🎉🎂🎉🎂🎉"], maxNewTokens=8) == expected
