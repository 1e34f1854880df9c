"""The product of a tokenizer's settings, against transformers' AutoTokenizer, and the product of
the ways to cut text into words, against the library under it."""

import itertools
import json
import random
import shutil
from pathlib import Path

import families
import pytest
from awkward import awkward_strings
from conftest import ROOT
from families import byte_level, digits, in_sequence, patched, punctuation, split
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoTokenizer

SAMPLES = ROOT / "tests/data/tokenizers"
ABSENT = object()
NEW_TOKENS = ["<new>", "<more>", "<image>", "<pad>", "<|padding|>", "<old>", "<fill>", "[PAD]"]
TEXTS = [
    *awkward_strings(24, seed=4),
    *(" ".join(NEW_TOKENS), "a".join(NEW_TOKENS), "  <s> a </s>b<unk> <|endoftext|> <mask> c"),
    *("the<|end|> the <right> <both> word swordx<|", "<|begin|>I'LL  12345\n\n1 e\u0301x\u0323"),
]


def present(settings):
    return {key: value for key, value in settings.items() if value is not ABSENT}


def add_checkpoint(cases, folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(cases.texts["all"], add_special_tokens=False).input_ids
    # We take the begin and end tokens for markers, even where the files do not call them special.
    markers = {tokenizer.bos_token_id, tokenizer.eos_token_id}
    # Hugging Face fails to skip a special token whose text the normalizer changes.
    markers |= {id_ for id_, token in tokenizer.added_tokens_decoder.items() if token.special}
    # A class that spells bytes otherwise than the vocabulary makes nonsense of it.
    is_decoded = ("ByteLevel" in str(tokenizer.backend_tokenizer.decoder)) == (
        "Ġ" in tokenizer.get_vocab()
    )
    # Hugging Face decodes the added token "éx" as if the vocabulary had spelt it.
    is_decoded &= "NFC" not in str(tokenizer.backend_tokenizer.normalizer)
    # It also keeps the normalized text of a token that is added again as not normalized.
    is_decoded &= all(
        token.normalized or tokenizer.backend_tokenizer.id_to_token(id_) == token.content
        for id_, token in tokenizer.added_tokens_decoder.items()
    )
    texts = [[token for token in row if token not in markers] for row in ids] if is_decoded else []
    whole = tokenizer("t", return_special_tokens_mask=True)
    first = whole.special_tokens_mask.index(0)
    last = len(whole.input_ids) - whole.special_tokens_mask[::-1].index(0)
    settings = {
        "before": whole.input_ids[:first],
        "after": whole.input_ids[last:],
        "end": tokenizer.eos_token_id,
        "named": tokenizer.special_tokens_map,
    }
    decoded = [tokenizer.decode(row, skip_special_tokens=True) for row in texts]
    cases.variants.append(
        {"file": str(folder), "texts": "all", "ids": ids, "decoded": decoded, "settings": settings}
    )


def write_checkpoint(folder, files):
    folder.mkdir()
    for name, content in present(files).items():
        (folder / name).write_text(json.dumps(content))
    return folder


def template(token, token_id, after):
    marker = {"SpecialToken": {"id": token, "type_id": 0}}
    single = [marker, {"Sequence": {"id": "A", "type_id": 0}}] + [marker] * after
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {token: {"id": token, "ids": [token_id], "tokens": [token]}},
    }


def draw_settings(choose, added_tokens):
    """One point of the product of all that names or adds a token, as the files that say so."""
    known = [token["content"] for token in added_tokens] or ["<s>"]

    def options():
        keys = ("lstrip", "rstrip", "single_word", "normalized")
        return present({key: choose([ABSENT, False, False, True]) for key in keys})

    def token(**marks):
        content = choose([choose(known), choose(known), "<new>", "<more>"])
        return choose([content, {"content": content, **options(), **marks}])

    def roles(**marks):
        names = ("bos_token", "eos_token", "unk_token", "pad_token")
        return {name: choose([ABSENT, ABSENT, None, token(**marks)]) for name in names}

    listed = {str(t["id"]): {key: t[key] for key in t if key != "id"} for t in added_tokens}
    changed = {key: t | options() for key, t in listed.items() if choose([True, True, False])}
    changed["2000"] = {"content": "<old>", "special": choose([False, True]), **options()}
    config = {
        **roles(__type="AddedToken"),
        "image_token": choose([ABSENT, "<image>"]),
        "added_tokens_decoder": choose([ABSENT, ABSENT, listed, changed]),
        "additional_special_tokens": choose([ABSENT, [], [token(__type="AddedToken"), "<fill>"]]),
        "extra_special_tokens": choose([ABSENT, {}, [], ["<more>"], {"video_token": "<pad>"}]),
        "split_special_tokens": choose([ABSENT, ABSENT, False, True]),
        **{key: choose([ABSENT, False, True]) for key in ("add_bos_token", "add_eos_token")},
        "legacy": choose([ABSENT, None, False, True]),
    }
    older = {
        **roles(),
        "additional_special_tokens": choose([ABSENT, ["<old>", choose(known)]]),
        "extra_special_tokens": choose([ABSENT, ABSENT, [token()]]),
    }
    return {
        "tokenizer_config.json": present(config),
        "special_tokens_map.json": choose([ABSENT, present(older)]),
        "added_tokens.json": choose([ABSENT, {"<fill>": 2002, "<new>": 2001}]),
    }


def test_every_class_of_every_model_on_every_kind_of_file(tmp_path):
    gpt2, llama = (json.loads((SAMPLES / n).read_text()) for n in ("byte_level.json", "llama.json"))
    kinds = [gpt2, patched(gpt2, families.SPLIT["llama3"]), llama]
    kinds.append(patched(llama, families.LLAMA["first"]))
    model_types = [ABSENT, "llama", "mistral", "qwen2", "qwen3"]
    gated = ["mamba2", "granitemoehybrid", "falcon_h1", "qwen3_5", "qwen3_5_text"]
    classes = [ABSENT, "PreTrainedTokenizerFast", "TokenizersBackend", "UnheardOfTokenizer"]
    classes += ["LlamaTokenizer", "LlamaTokenizerFast", "Qwen2Tokenizer", "Qwen3_5Tokenizer"]
    classes += ["GPT2Tokenizer", "GPTNeoXTokenizerFast", "RobertaTokenizer"]
    choose = random.Random(1).choice
    cases = families.Cases(tmp_path, TEXTS, decoded=0)
    product = itertools.chain(
        itertools.product(kinds, model_types, classes, [ABSENT, False, True]),
        itertools.product(kinds[1:3], gated, classes, [ABSENT]),
    )
    for number, (file, model_type, name, add_prefix_space) in enumerate(product):
        first = file["added_tokens"][0]
        marked = template(first["content"], first["id"], after=choose([0, 1]))
        both = {"type": "Sequence", "processors": [byte_level(), marked]}
        padding = {"strategy": "BatchLongest", "direction": "Right", "pad_to_multiple_of": None}
        padding |= {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
        files = draw_settings(choose, file["added_tokens"])
        files["tokenizer.json"] = file | {
            "post_processor": choose([None, byte_level(), marked, both]),
            "padding": choose([None, None, padding]),
        }
        files["tokenizer_config.json"] |= present({"add_prefix_space": add_prefix_space})
        model = present({"model_type": model_type, "bos_token_id": 0})
        # transformers fails on a class that it does not know, if only config.json names it.
        is_in_model = name != "UnheardOfTokenizer" and choose([False, False, True])
        naming = model if is_in_model else files["tokenizer_config.json"]
        naming |= present({"tokenizer_class": name})
        files["config.json"] = model if is_in_model or model_type is not ABSENT else ABSENT
        add_checkpoint(cases, write_checkpoint(tmp_path / str(number), files))
    cases.check("AutoTokenizers")


def test_every_setting_beside_a_tokenizer_model(tmp_path):
    choose = random.Random(2).choice
    cases = families.Cases(tmp_path, [*TEXTS, "a[INST] b"], decoded=0)
    keys = ("add_prefix_space", "legacy", "add_bos_token", "add_eos_token")
    for number, values in enumerate(itertools.product([ABSENT, False, True], repeat=len(keys))):
        files = draw_settings(choose, [{"id": 1, "content": "<s>", "special": True}])
        config = files["tokenizer_config.json"] | dict(zip(keys, values, strict=True))
        files["tokenizer_config.json"] = present(config | {"tokenizer_class": "LlamaTokenizer"})
        folder = write_checkpoint(tmp_path / str(number), files)
        shutil.copy(SAMPLES / "llama.model", folder / "tokenizer.model")
        add_checkpoint(cases, folder)
    cases.check("AutoTokenizers")


def test_smollm2(tmp_path):
    for name in "config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json":
        path = Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name))
        shutil.copy(path, tmp_path / name)
    # It has no tokens for some control characters.
    texts = [*awkward_strings(2_000, seed=5), "<|im_start|>a!\x04!\x1d\U00040000 b<|im_end|>"]
    cases = families.Cases(tmp_path, texts, decoded=len(texts))
    add_checkpoint(cases, tmp_path)
    cases.check("AutoTokenizers")
    # GPT2Tokenizer leaves out the file's Digits, which the file alone has.
    for settings in tmp_path.glob("*config.json"):
        settings.unlink()
    cases = families.Cases(tmp_path, texts[:-1], decoded=len(texts))
    cases.add_hugging_face("tokenizer.json", [{}])
    cases.check("HuggingFaces")


PATTERNS = [
    *(families.WORDS, families.CASED_WORDS, {"String": " "}, {"String": "?!"}, {"String": ""}),
    *(r"\d{1,3}(?=(?:\d{3})*\b)", r" ?[^(\s|[.,!?…。])]+", r"\s+$|^.", r"\w+|[^\w\s]+", r"\W\B"),
    *(r"e*", r"(?<=e)\S{2}?|(?<!\s)[!-/]{,2}+", r"\A..|.\z|x\Z", r"[\p{Han}\u0300-\x{36F}\v\x21-]"),
    *(r"'(?i:[sdmt]|ll)|\p{^L}?+\p{Latin}++|\p{N}{1,2}+", r"(?i)emma|(t|h)+?e|(?>\D\D)d|{"),
]
BEHAVIORS = ["Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"]


@pytest.fixture
def cases_of_words(tmp_path):
    """Beside words.json, whose merges span any two fragments, so that each cut shows in the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    texts = [*awkward_strings(150, seed=6), "1234567 89½ 1000\n", "I'LL 'ſ eEMMAthhe x\n"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=1_500, special_tokens=["<s>"], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.save(str(tmp_path / "words.json"))
    return families.Cases(tmp_path, texts, decoded=0)


def test_every_pattern_with_every_behavior(cases_of_words):
    product = itertools.product(PATTERNS, BEHAVIORS, [False, True])
    patches = [in_sequence(split(*settings), byte_level()) for settings in product]
    cases_of_words.add_hugging_face("words.json", patches)
    cases_of_words.check("HuggingFaces")


def test_every_order_of_steps(cases_of_words):
    steps = [digits(False), digits(True), punctuation("Contiguous"), split(r"\s|e", "Removed")]
    steps += [split(families.WORDS), punctuation("MergedWithNext")]
    merges = itertools.cycle([{"model": {"ignore_merges": bool(i % 2)}} for i in range(3)])
    for step, prefix, regex in itertools.product(steps, [False, True], [False, True]):
        orders = itertools.permutations([step, byte_level(prefix, regex), digits(False)])
        patches = [in_sequence(*order) | next(merges) for order in orders]
        cases_of_words.add_hugging_face("words.json", patches)
    for step, scheme, cuts in itertools.product(steps, ["first", "always"], [False, True]):
        orders = itertools.permutations([step, families.metaspace(scheme, cuts)["pre_tokenizer"]])
        patches = [in_sequence(*order) | next(merges) | {"normalizer": None} for order in orders]
        cases_of_words.add_hugging_face(SAMPLES / "llama.json", patches)
    cases_of_words.check("HuggingFaces")
