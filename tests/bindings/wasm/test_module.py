"""The JavaScript module, in Chromium."""

import json
import re
import subprocess

import numpy as np
import pytest
from native import ROOT, command, distance, native_logits
from safetensors.numpy import load_file
from tokenizers import Tokenizer

DATA = ROOT / "tests/data"
PROMPT = "It is a truth"


@pytest.mark.parametrize("folder", sorted(DATA.glob("golden/models/*")), ids=lambda path: path.name)
def test_logits_are_those_of_each_models_own_implementation(run, folder):
    expected = load_file(folder / "expected.safetensors")
    given = {
        "folder": folder.name,
        "names": [file.name for file in folder.glob("model*.safetensors*")],
        "ids": expected["input_ids"].ravel().tolist(),
    }
    logits = run(
        """const model = await Model.load(golden(given.folder, given.names));
        return [...new Stream(model).feed(given.ids, { every: true })];""",
        given,
    )
    assert distance(logits, expected["logits"]) < 1e-4


@pytest.mark.parametrize("weights", ["f32", "bf16", "q8", "q4"])
def test_converted_files_give_the_native_logits(run, scratch, weights, monkeypatch):
    # A last bit can tip the rounding of a quantised product's input, and sse4 sums as we do.
    if "sse4" not in command("inspect"):
        pytest.skip("there is no native code path without fused multiply-add")
    monkeypatch.setenv("RETAIN_CODE_PATH", "sse4")
    command("convert", "-o", scratch / weights, "--weights", weights)
    given = {"url": f"/scratch/{weights}", "text": PROMPT * 4}
    ids, logits = run(
        """const model = await Model.load(await (await fetch(given.url)).blob());
        const ids = model.encode(given.text);
        return [[...ids], [...new Stream(model).feed(ids, { every: true })]];""",
        given,
    )
    assert distance(logits, native_logits(ids, "--model", scratch / weights)) < 1e-4


def test_attention_takes_another_mask_and_a_limit(run):
    folder, ids = "golden/models/fla_hybrid_attention", list(range(40))
    logits, refusal = run(
        """const fixed = new Stream(await hybrid({ mask: "blockwise", block: 4 }));
        const growing = new Stream(await hybrid({ mask: "causal" }), { tokenLimit: 39 });
        const logits = [...fixed.feed(given, { every: true })];
        try { growing.feed(given); } catch (error) { return [logits, error.message]; }""",
        ids,
    )
    flags = ["--model", DATA / folder, "--mask", "blockwise", "--block", 4]
    assert distance(logits, native_logits(ids, *flags)) < 1e-4
    assert "token limit is 39" in refusal


def test_the_tokenizer_gives_hugging_faces_ids(run):
    texts = ["Émma\0 said: 歩く 🙂\n", "\ufeffI'll  ２０ \u180e\u2003x\r\n\r\n", ""]
    theirs = Tokenizer.from_file(str(ROOT / "models/austen/tokenizer.json"))
    ids = run("return given.map((text) => [...bundled.encode(text)]);", texts)
    assert ids == [theirs.encode(text).ids for text in texts]
    assert run("return given.map((ids) => bundled.decode(ids));", ids) == texts


def test_it_goes_on_from_a_native_state_with_every_option(run, scratch):
    options = {"temperature": 0.9, "topK": 40, "topP": 0.95, "minP": 0.01, "seed": 7}
    options |= {"repetitionPenalty": 1.2, "repetitionWindow": 100}
    flags = [re.sub("([A-Z])", r"-\1", f"--{key}={x}").lower() for key, x in options.items()]
    text = command("generate", PROMPT, "-n", 20, "--save-state", scratch / "state", *flags)
    text += run(
        """const stream = new Stream(bundled);
        stream.load(await (await fetch("/scratch/state")).arrayBuffer());
        return [...stream.generate("", { maxTokens: 30 })].join("");"""
    )
    assert text == run(
        "return write(new Stream(bundled), given[0], 50, given[1]);", [PROMPT, options]
    )
    assert text == command("generate", PROMPT, "-n", 50, *flags)


def test_a_conversation_and_a_score_are_the_commands(run, scratch):
    flags = ["--model", DATA / "chat", "--json", "-n", 8, "--system", "Be brief.", "--seed", 4]
    command("convert", *flags[:2], "-o", scratch / "chat", "--weights", "bf16")
    turns = [json.loads(line) for line in command("chat", *flags, lines="A\nB\n").splitlines()]
    command("chat", *flags, "--save-state", scratch / "talk", lines="A\n")
    first, second, messages = run(
        """const model = await Model.load("/scratch/chat");
        const [talk, resumed] = [new Stream(model, { system: "Be brief." }), new Stream(model)];
        resumed.load(await (await fetch("/scratch/talk")).arrayBuffer());
        const first = [...talk.reply("A", { maxTokens: 8, seed: 4 })].join("");
        return [first, [...resumed.reply("B", { maxTokens: 8 })].join(""), talk.messages];"""
    )
    assert [first, second] == [turn["content"] for turn in turns]
    assert [message["content"] for message in messages] == ["Be brief.", "A", first]

    total = run("return new Scorer(bundled).add(given);", PROMPT)
    expected = json.loads(command("score", "--json", lines=PROMPT))
    assert total["perplexity"] == pytest.approx(expected["perplexity"], rel=1e-4)


def test_forks_undo_reset_and_stop_strings(run):
    texts = run(
        """const stream = new Stream(bundled, { undo: 4 });
        stream.feed(given);
        const fork = stream.copy();
        stream.feed([5, 6, 7]);
        stream.undo(3);
        const texts = [write(stream, "", 40), write(fork, "", 40)];
        stream.reset();
        return [...texts, write(stream, given, 40)];""",
        PROMPT,
    )
    assert len(set(texts)) == 1
    stop = texts[0][50:59]
    stopped = run(
        'return write(new Stream(bundled), given[0], 40, { stop: ["é", given[1]] });',
        [PROMPT, stop],
    )
    assert stopped == texts[0][: texts[0].index(stop)]


def test_vectors_stand_for_embeddings(run):
    weights = load_file(DATA / "golden/models/fla_default/model.safetensors")
    vectors = weights["model.embeddings.weight"][[3, 1, 4]]
    hidden, ours, theirs = run(
        """const stream = new Stream(tiny);
        const hidden = stream.feedVectors(Float32Array.from(given), { every: true });
        return [hidden, stream.feed([]), new Stream(tiny).feed([3, 1, 4])].map((x) => [...x]);""",
        vectors.ravel().tolist(),
    )
    assert ours == theirs
    assert distance(theirs, weights["lm_head.weight"] @ hidden[-vectors.shape[1] :]) < 1e-4


def test_memory_is_given_back_and_streams_outlive_their_model(run):
    sizes = run("""
        const sizes = [];
        for (let round = 0; round < 30; ++round) {
            const model = await Model.load();
            const stream = new Stream(model);
            model.dispose();
            model.dispose();
            write(stream, "It is", 2);
            stream.dispose();
            sizes.push(memoryBytes());
        }
        return sizes;""")
    assert sizes[-1] == sizes[1]


@pytest.mark.parametrize("form", ["chunkwise", "parallel", "recurrent"])
def test_retention_is_the_definition_however_it_is_cut(run, form):
    random, t = np.random.default_rng(0), np.arange(70)
    q, k, v = (random.standard_normal((h, 70, d), np.float32) for h, d in [(2, 6), (1, 6), (1, 21)])
    theta, log_decay = random.uniform(0, 3, (2, 3)), -(random.uniform(0, 1, (2, 3)) ** 4)
    turned = [
        (x[..., :3] + 1j * x[..., 3:]) * np.exp(1j * t[:, None] * theta[:, None]) for x in (q, k)
    ]
    decay = np.exp((t[:, None] - t).clip(0)[..., None] * log_decay[:, None, None])
    truth = (
        np.tril(0.3 * np.einsum("hmi,hni,hmni->hmn", turned[0], turned[1].conj(), decay).real) @ v
    )

    spec = {"heads": 2, "kvHeads": 1, "keyDim": 6, "valueDim": 21, "layout": "half", "scale": 0.3}
    spec |= {"theta": theta.ravel().tolist(), "logDecay": log_decay.ravel().tolist()}
    cuts = [[x[:, a:b].ravel().tolist() for x in (q, k, v)] for a, b in [(0, 1), (1, 37), (37, 70)]]
    pieces = run(
        """const op = new Retention(given.spec);
        let state = new State(op);
        return given.cuts.map((cut) => {
            const [q, k, v] = cut.map((x) => Float32Array.from(x));
            const out = op.run(state, q, k, v, { form: given.form });
            const file = state.toBytes();
            (state = new State(op)).load(file);
            return [...out];
        });""",
        {"spec": spec, "cuts": cuts, "form": form},
    )
    out = np.concatenate([np.reshape(piece, (2, -1, 21)) for piece in pieces], 1)
    assert np.linalg.norm(out - truth) < 1e-5 * np.linalg.norm(truth)


@pytest.mark.parametrize("form", ["chunkwise", "parallel", "recurrent"])
def test_a_silent_stream_does_not_stay_among_the_subnormals(run, form):
    loud, silent = run(
        """const op = new Retention({ heads: 1, keyDim: 2, valueDim: 2, logDecay: [-0.02] });
        const state = new State(op);
        return [1, 0].map((level) => {
            const x = new Float32Array(2 * 16).fill(level);
            for (let chunk = 0; chunk < 400; ++chunk) op.run(state, x, x, x, { form: given });
            return [...state.matrix()];
        });""",
        form,
    )
    assert all(loud) and not any(silent)


SET_UP = """
    const stream = new Stream(bundled), spec = { heads: 2, keyDim: 4, valueDim: 4 };
    const op = new Retention(spec), state = new State(op), x = new Float32Array(24).fill(1);
    write(stream, "It is", 3);
    op.run(state, x, x, x);
    const saved = () => [stream, state].map((one) => one.toBytes().join()).join();
    const gone = (object) => (object.dispose(), object);
"""


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        ("stream.feed(null)", "TypeError: tokens must be a string or an array .*, not null"),
        ("stream.feed([1, '2'])", r"TypeError: tokens\[1\] must be a number"),
        ("stream.feed([1, 2.5])", r"RetainError: tokens\[1\] must be an integer"),
        ("stream.feed([2 ** 32 + 1])", r"RetainError: tokens\[0\] .* 0 to 1023"),
        ("stream.feed('a\\ud800')", "RetainError: tokens has a lone surrogate at index 1"),
        ("stream.feed([1], { every: 1 })", "TypeError: every must be a boolean"),
        ("stream.feed(new Int32Array(2 ** 20), { every: true })", "result would take 4096 MiB"),
        ("stream.feedVectors([1])", "TypeError: vectors must be a Float32Array, not Array"),
        ("stream.feedVectors(x)", r"vectors has 24 values, but must be \[count, 128\]"),
        ("stream.feedVectors(new Float32Array(128).fill(NaN))", "vectors holds NaN"),
        ("stream.generate(3)", "TypeError: prompt must be"),
        ("stream.generate('a', 5)", "TypeError: options must be an object"),
        ("stream.generate('a', { max_tokens: 5 })", 'options has "max_tokens"'),
        ("stream.generate('a', { maxTokens: -1 })", "maxTokens must be an integer"),
        ("stream.generate('a', { topP: 0 })", "RetainError: topP must be above 0"),
        ("stream.generate('a', { seed: -1n })", "seed must be from 0"),
        ("stream.generate('a', { stop: [1] })", "stop must be a string"),
        ("stream.undo(1)", "cannot undo 1 token"),
        ("stream.load(new Stream(tiny).toBytes())", "bytes .* another model"),
        ("stream.load(stream.toBytes().subarray(0, 5000))", "cut short|damaged"),
        ("stream.load('state')", "TypeError: bytes must be a Uint8Array"),
        ("new Stream(Model.load())", "TypeError: model must be a Model, not Promise"),
        ("new Stream()", "TypeError: model must be a Model, not undefined"),
        ("new Stream(bundled, { undo: 2 ** 20 })", "state would take"),
        ("new Stream(bundled).feed([])", "tokens is empty"),
        ("new Stream(tiny).generate('text')", "tokenizer"),
        ("new Stream(gone(await Model.load()))", "model has been disposed of"),
        ("gone(stream.copy()).feed('a')", "stream has been disposed of"),
        ("{ const s = stream.copy(), old = s.generate(); s.reset(); old.next(); }", "been ended"),
        ("new Model()", r"Model.load\(\)"),
        ("await Model.load(3)", "TypeError: source must be a URL, a Blob or bytes"),
        ("await Model.load('/none')", "cannot read source from /none: HTTP status 404"),
        ("await Model.load('/site/index.html')", "RetainError: model/source "),
        ("await Model.load({ '../x': new Uint8Array(1) })", "not the name of a file"),
        ("await Model.load({})", "config.json"),
        ("await Model.load(undefined, { block: 4 })", "block needs a mask"),
        ("new Stream(await hybrid({ mask: 'window', block: 2 ** 24 }))", "would take .* MiB"),
        ("op.run(stream, x, x, x)", "TypeError: state must be a State, not Stream"),
        ("op.run(state, x.slice(1), x, x)", r"q has 23 values, but must be \[2, tokens, 4\]"),
        ("op.run(state, x, x.slice(8), x)", r"k has 16 values, but must be \[2, 3, 4\]"),
        ("op.run(state, x, x, Float64Array.from(x))", "v must be a Float32Array"),
        ("op.run(state, x, x, x, { form: 'fast' })", "form must be one of"),
        ("new Retention({ ...spec, scale: 3 }).run(state, x, x, x)", "state .* another spec"),
        ("state.load(stream.toBytes())", "model|stream"),
        ("new Retention({ ...spec, keyDim: 3 })", "keyDim must be even"),
        ("new Retention({ ...spec, logDecay: [1, 1, 1, 1] })", r"logDecay\[0, 0\] is 1"),
        ("new Retention({ ...spec, theta: [1] })", "theta has 1 entries"),
        ("new Retention({ heads: 1024, keyDim: 1024, valueDim: 1024 })", "state would take"),
    ],
)
def test_a_wrong_argument_is_named_and_changes_nothing(run, misuse, message):
    found, is_unchanged = run(f"""{SET_UP}
        const before = saved();
        try {{ {misuse} }} catch (error) {{ return [String(error), saved() === before]; }}
        return ["no error", false];""")
    assert re.search(message, found), found
    assert is_unchanged


def test_the_declarations_name_what_there_is_and_fit_the_page(run, site):
    text = (site / "retain/retain.d.ts").read_text()
    declared = {
        name: sorted(re.findall(r"^  (?:static |readonly )?(?!constructor)(\w+)[(:]", body, re.M))
        for name, body in re.findall(r"^export class (\w+) \{(.*?)^\}", text, re.M | re.S)
    }
    found = run(f"""{SET_UP}
        const names = (one) => [one, one.constructor.prototype].flatMap(Object.getOwnPropertyNames)
            .concat(one.constructor.load ? ["load"] : []).filter((name) => name !== "constructor");
        const all = [bundled, stream, new Scorer(bundled), op, state];
        return Object.fromEntries(all.map((one) => [one.constructor.name, names(one).sort()]));""")
    assert found == declared
    strict = ["--strict", "--strictNullChecks", "false", "--strictPropertyInitialization", "false"]
    flags = ["--noEmit", "--allowJs", "--checkJs", "--target", "es2022", "--module", "es2022"]
    subprocess.run(
        ["tsc", *strict, *flags, "--moduleResolution", "node", site / "page.js"], check=True
    )


def test_it_runs_in_a_worker_and_in_node(run, site):
    program = """const { Model, Stream } = await import(MODULE);
        const stream = new Stream(await Model.load());
        const text = [...stream.generate("It is a truth", { maxTokens: 20, seed: 1 })].join("");"""
    expected = run("return write(new Stream(bundled), given, 20);", PROMPT)
    in_worker = run(
        """const module = `${origin}/site/retain/retain.js`;
        const source = `const MODULE = "${module}"; ${given} postMessage(text);`;
        const url = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
        const worker = new Worker(url, { type: "module" });
        return new Promise((resolve, reject) => {
            worker.onmessage = (event) => resolve(event.data);
            worker.onerror = (event) => reject(event.message);
        });""",
        program,
    )
    module = json.dumps((site / "retain/retain.js").as_uri())
    source = f"const MODULE = {module}; {program} process.stdout.write(text);"
    in_node = subprocess.check_output(["node", "--input-type=module", "-e", source], text=True)
    assert in_worker == in_node == expected
