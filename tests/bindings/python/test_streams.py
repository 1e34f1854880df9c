import copy
import itertools
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import retain

ROOT = Path(__file__).parents[3]
GOLDEN = ROOT / "tests/data/golden/models"
MODEL = retain.Model()
PROMPT = "It is a truth"


def write(stream, *arguments, **options):
    return "".join(stream.generate(*arguments, **{"seed": 1} | options))


def command(*arguments):
    return subprocess.check_output([ROOT / "tools/run", *map(str, arguments)], text=True)


@pytest.mark.parametrize("form", ["chunkwise", "parallel", "recurrent"])
def test_logits_are_those_of_the_models_own_implementation(form):
    expected = load_file(GOLDEN / "fla_conv_layers/expected.safetensors")
    stream = retain.Stream(retain.Model(GOLDEN / "fla_conv_layers"), form=form)
    logits = stream.feed(expected["input_ids"].ravel(), every=True)
    assert abs(logits - expected["logits"]).max() < 1e-4 * abs(expected["logits"]).max()
    assert np.array_equal(stream.feed([]), logits[-1])
    with pytest.raises(retain.Error, match="tokenizer"):
        stream.generate("text")


def test_text_gets_the_begin_token_and_ids_do_not():
    ids = [MODEL.begin_token, *MODEL.tokenizer.encode(PROMPT)]
    stream = retain.Stream(MODEL)
    stream.feed("It is")
    assert np.array_equal(stream.feed(" a truth"), retain.Stream(MODEL).feed(ids))
    assert stream.position == len(ids)
    assert write(retain.Stream(MODEL), ids, 20) == write(stream, "", 20)


def test_the_tokenizer_round_trips():
    text = "Émma\0 said: 歩く 🙂\n"
    assert retain.Tokenizer().decode(MODEL.tokenizer.encode(text)) == text
    assert len(MODEL.tokenizer) == MODEL.vocabulary == 1024
    assert MODEL.spec(3).value_dim == 64


def test_it_writes_what_the_command_writes_and_shares_its_files(tmp_path):
    options = {"temperature": 0.9, "top_k": 40, "top_p": 0.95, "min_p": 0.01, "seed": 7}
    options |= {"repetition_penalty": 1.2, "repetition_window": 100}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    stream, resumed, file = retain.Stream(MODEL), retain.Stream(MODEL), tmp_path / "state"
    text = write(stream, PROMPT, 20, **options)
    stream.save(file)
    text += command("generate", "-n", 20, "--load-state", file, "--save-state", file)
    resumed.load(file)
    text += write(resumed, "", 20, **options)
    assert text == command("generate", PROMPT, "-n", 60, *flags)


def test_a_stream_that_was_only_fed_leaves_the_sampling_to_the_command(tmp_path):
    stream, file = retain.Stream(MODEL), tmp_path / "state"
    prompt = "Mr. Darcy and Elizabeth walked to the house, as she had said." + " Oh!" * 70
    stream.feed(prompt)
    stream.save(file)
    assert not any(name.startswith("sampler.") for name in load_file(file))
    flags = ["-n", 30, "--seed", 3, "--repetition-penalty", 9, "--repetition-window", 500]
    expected = command("generate", prompt, *flags)
    assert command("generate", "--load-state", file, *flags) == expected
    stream.load(file)
    assert write(stream, "", 30, seed=3, repetition_penalty=9, repetition_window=500) == expected


def test_a_model_keeps_the_tokenizer_that_it_was_loaded_with(tmp_path):
    model = retain.Model(shutil.copytree(retain.BUNDLED_MODEL, tmp_path / "model"))
    (tmp_path / "model/tokenizer.json").unlink()
    assert write(retain.Stream(model), PROMPT, 9) == write(retain.Stream(MODEL), PROMPT, 9)


def test_generation_is_lazy_and_in_constant_memory():
    stream = retain.Stream(MODEL)
    size, pieces = stream.nbytes, stream.generate(PROMPT, None, seed=1)
    start = stream.position
    assert start == 1 + len(MODEL.tokenizer.encode(PROMPT))
    text = "".join(itertools.islice(pieces, 30))
    assert (stream.position, stream.nbytes) == (start + 30, size)
    assert text == write(retain.Stream(MODEL), PROMPT, 30)
    stream.generate()
    with pytest.raises(retain.Error, match="ended by a later generate"):
        next(pieces)


def test_tokens_can_be_fed_between_pieces():
    stream = retain.Stream(MODEL)
    pieces = stream.generate(PROMPT, temperature=0)
    next(pieces)
    logits = stream.feed(" said Mr.")
    assert next(pieces) == MODEL.tokenizer.decode(logits.argmax())


def test_stop_strings_and_seeds():
    text = write(retain.Stream(MODEL), PROMPT, 60)
    stop = text[50:59]
    assert write(retain.Stream(MODEL), PROMPT, 60, stop=stop) == text[: text.index(stop)]
    assert write(retain.Stream(MODEL), PROMPT, 60, stop=[text[-3:] + "\1", "\2"]) == text
    assert len({write(retain.Stream(MODEL), PROMPT, 40, seed=None) for _ in range(2)}) == 2


def test_forks_and_pickles_go_on_alike():
    stream = retain.Stream(MODEL, undo=4)
    write(stream, PROMPT, 23)
    forks = [stream.copy(), copy.deepcopy(stream), pickle.loads(pickle.dumps(stream))]
    program = (
        "import pickle, sys; stream = pickle.load(sys.stdin.buffer);"
        "print(*stream.generate('', 30, seed=1), sep='', end='')"
    )
    elsewhere = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(stream))
    stream.feed([5, 6, 7])
    stream.undo(3)
    assert {write(one, "", 30) for one in [stream, *forks]} == {elsewhere.decode()}
    assert forks[-1].undoable == 4
    stream.reset()
    assert write(stream, PROMPT, 9) == write(retain.Stream(MODEL), PROMPT, 9)


def test_a_batch_gives_each_stream_its_own_bits():
    inputs = [PROMPT, [3], np.arange(300)]
    saved = pickle.dumps(retain.Stream(MODEL))
    logits = retain.feed_batch([pickle.loads(saved) for _ in inputs], inputs)
    assert np.array_equal(logits, [retain.Stream(MODEL).feed(tokens) for tokens in inputs])


def test_attention_takes_another_mask_and_then_stops_growing():
    model, ids = retain.Model(GOLDEN / "fla_hybrid_attention"), np.arange(300) % 50
    causal, window = model.with_mask("causal"), model.with_mask("window", 8)
    ops = [op for layer in range(model.layers) if (op := window.attention(layer))]
    assert 0 < len(ops) < model.layers
    assert {(op.mask, op.block) for op in ops} == {("window", 8)}

    growing, fixed = retain.Stream(causal, token_limit=300), retain.Stream(window)
    sizes = growing.nbytes, fixed.nbytes
    wide, narrow = growing.feed(ids, every=True), fixed.feed(ids, every=True)
    # Four tokens are kept beside the window.
    assert np.array_equal(wide[:12], narrow[:12]) and not np.allclose(wide[12], narrow[12])
    assert growing.nbytes > sizes[0] and fixed.nbytes == sizes[1]
    assert (growing.token_limit, fixed.token_limit) == (300, None)
    with pytest.raises(retain.Error, match="token limit is 300"):
        growing.feed([1])
    logits = retain.feed_batch([fixed, pickle.loads(pickle.dumps(fixed))], [[1], [1]])
    assert np.array_equal(*logits)


def test_vectors_stand_for_embeddings():
    weights = load_file(GOLDEN / "fla_default/model.safetensors")
    model, ids = retain.Model(GOLDEN / "fla_default"), [3, 1, 4, 1, 5]
    vectors = weights["model.embeddings.weight"][ids]
    stream = retain.Stream(model)
    hidden = stream.feed_vectors(vectors, every=True)
    assert np.array_equal(stream.feed([]), retain.Stream(model).feed(ids))
    assert np.array_equal(retain.Stream(model).feed_vectors(vectors), hidden[-1])


FOREIGN = retain.Stream(retain.Model(GOLDEN / "fla_default"))


@pytest.mark.parametrize(
    ("misuse", "kind", "message"),
    [
        (lambda s: s.feed(None), TypeError, "tokens must be token ids, not None"),
        (lambda s: s.feed(b"text"), TypeError, "tokens must be token ids, not bytes"),
        (lambda s: s.feed([1, 2.5]), TypeError, "tokens must be token ids"),
        (lambda s: s.feed([1, [2]]), TypeError, "tokens must be token ids"),
        (lambda s: s.feed([[1, 2]]), retain.Error, r"tokens is \[1, 2\]"),
        (lambda s: s.feed([1, 2**32 + 1]), retain.Error, "tokens holds token 4294967297"),
        (lambda s: s.feed("a\ud800"), retain.Error, "tokens has a lone surrogate"),
        (lambda s: s.feed_vectors(np.zeros((2, 64))), retain.Error, r"vectors is \[2, 64\]"),
        (lambda s: s.feed_vectors(np.full((1, 128), np.nan)), retain.Error, "vectors holds NaN"),
        (lambda s: s.generate([-1]), retain.Error, "prompt holds token -1"),
        (lambda s: s.generate("a", -1), retain.Error, "max_tokens must be at least 0"),
        (lambda s: s.generate("a", top_p=0), retain.Error, "top_p must be above 0"),
        (lambda s: s.generate("a", temperature="hot"), TypeError, "temperature must be a number"),
        (lambda s: s.generate("a", stop=[1]), TypeError, "stop must be a str"),
        (lambda s: s.generate("a", top_q=1), TypeError, "no option 'top_q'"),
        (lambda s: s.reply("Who?"), retain.Error, "not a conversation"),
        (lambda s: s.undo(1), retain.Error, "cannot undo 1 token"),
        (lambda s: s.load(FOREIGN.to_bytes()), retain.Error, "source .* another model"),
        (lambda s: s.load(s.to_bytes()[:-1]), retain.Error, "cut short|damaged"),
        (lambda s: s.load(3), TypeError, "source must be"),
        (lambda s: s.load("no\udcffsuch"), retain.Error, r"no\\xffsuch"),
        (lambda s: retain.feed_batch([s, s], [[1], [1]]), retain.Error, "streams names the same"),
        (lambda s: retain.feed_batch([s, FOREIGN], [[1], [1]]), retain.Error, "share one Model"),
        (lambda s: retain.feed_batch([s, s.copy()], [[1], [-1]]), retain.Error, r"tokens\[1\]"),
        (lambda s: retain.feed_batch([s], []), retain.Error, "tokens must have an item"),
        (lambda s: retain.Stream("austen"), TypeError, "model must be a retain.Model"),
        (lambda s: retain.Stream(MODEL).feed([]), retain.Error, "tokens is empty"),
        (lambda s: retain.Model("no/such/model"), retain.Error, "no/such/model"),
    ],
)
def test_a_wrong_argument_is_named_and_changes_nothing(misuse, kind, message):
    stream = retain.Stream(MODEL)
    write(stream, PROMPT, 3)
    before = stream.to_bytes()
    with pytest.raises(kind, match=message):
        misuse(stream)
    assert stream.to_bytes() == before


CHAT = ROOT / "tests/data/chat"


def test_the_defaults_are_the_commands_and_a_file_carries_them_on(tmp_path):
    for path in (retain.BUNDLED_MODEL, CHAT):
        model, file = retain.Model(path), tmp_path / path.name
        whole = command("generate", PROMPT, "--model", path, "--seed", 2, "-n", 30)
        assert write(retain.Stream(model), PROMPT, 30, seed=2) == whole
        text = command(
            "generate", PROMPT, "--model", path, "--seed", 2, "-n", 9, "--save-state", file
        )
        resumed = retain.Stream(model)
        resumed.load(file)
        assert text + "".join(resumed.generate("", 21)) == whole


def test_a_conversation_is_the_commands_and_goes_on_there(tmp_path):
    def chat(lines, *flags):
        arguments = [ROOT / "tools/run", "chat", "--json", "--model", CHAT, "-n", "12", *flags]
        output = subprocess.check_output(arguments, input=lines.encode())
        return [json.loads(line)["content"] for line in output.splitlines()]

    talk = retain.Stream(retain.Model(CHAT), system="Be brief.")
    replies = ["".join(talk.reply("Who?", 12, seed=4))]
    assert talk.ending in ("stop", "length")
    talk.save(tmp_path / "state")
    replies += chat("Why?\n", "--load-state", tmp_path / "state")
    assert replies == chat("Who?\nWhy?\n", "--system", "Be brief.", "--seed", "4")
    assert [message["content"] for message in talk.messages] == ["Be brief.", "Who?", replies[0]]
    assert "".join(pickle.loads(pickle.dumps(talk)).reply("Why?", 12)) == replies[1]


def test_a_scorer_gives_the_commands_figures(tmp_path):
    text = "It is a truth universally acknowledged, said Émma.\n" * 100
    (tmp_path / "text").write_text(text)
    expected = json.loads(command("score", "--json", "--length", 50, tmp_path / "text"))
    scorer = retain.Scorer(MODEL, length=50)
    scorer.add(text[:7], last=False)
    total = scorer.add(text[7:])._asdict()
    assert total.pop("nats") > 0
    assert total.items() <= expected.items()
    scorer.clear()
    assert scorer.add([1, 2]).tokens == 2
