"""Writes tests/data/tokenizers: small tokenizers of each family, awkward strings, and the ids and
text that Hugging Face's tokenizers and SentencePiece give for them."""

import contextlib
import json
import tempfile
from pathlib import Path

import families
import sentencepiece
from awkward import awkward_strings
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

FOLDER = Path(__file__).resolve().parents[1] / "data/tokenizers"
CORPUS = awkward_strings(2000, seed=1)
# So that these and some others need byte fallback.
SEEN = [text.translate(dict.fromkeys(map(ord, "\n\0歪😀語é"))) for text in CORPUS]


def with_added_tokens(tokenizer):
    tokenizer.add_special_tokens(["<|end|>", "<|end|><|end|>", "d|>!"])
    tokenizer.add_tokens(
        [
            *(AddedToken(text, normalized=True) for text in ("x<|", "     ", "日本語", "e\u0301x")),
            AddedToken("<mask>", lstrip=True, normalized=True),
            AddedToken("<right>", rstrip=True, normalized=False),
            AddedToken("<both>", lstrip=True, rstrip=True, normalized=False),
            AddedToken("word", single_word=True, normalized=False),
        ]
    )
    return json.loads(tokenizer.to_str())


def train_byte_level():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=600, special_tokens=["<|begin|>"], initial_alphabet=alphabet
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return with_added_tokens(tokenizer)


def train_llama():
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    specials = ["<unk>", "<s>", "</s>"]
    trainer = trainers.BpeTrainer(
        vocab_size=600, special_tokens=specials + [f"<0x{byte:02X}>" for byte in range(256)]
    )
    tokenizer.train_from_iterator(
        ("▁" + text.replace(" ", "▁").replace("<", "") for text in SEEN), trainer
    )
    file = json.loads(tokenizer.to_str()) | {"decoder": families.LLAMA_DECODER}
    file["added_tokens"] = file["added_tokens"][: len(specials)]
    file["normalizer"] = families.LLAMA_NORMALIZER
    return with_added_tokens(Tokenizer.from_str(json.dumps(file)))


def train_sentence_piece(name, **options):
    with (FOLDER / name).open("wb") as model:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(SEEN),
            model_writer=model,
            minloglevel=2,
            num_threads=1,
            **options,
        )


def train_sentence_pieces():
    train_sentence_piece(
        "llama.model",
        vocab_size=550,
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        user_defined_symbols=["[INST]"],
    )
    # The default rules take 240 kB. The model keeps the name of this file, so that has no folder.
    rules = "65 301\tE9\nFB01\t66 69\nA\t20\n9\t20\n3000\t20\nA0\t20\n200B\t\n2581\t20\n"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path("rules.tsv").write_text(rules)
        small = {"vocab_size": 250, "normalization_rule_tsv": "rules.tsv"}
        train_sentence_piece("unigram.model", **small)
        train_sentence_piece("trimming.model", model_type="bpe", add_dummy_prefix=False, **small)


if __name__ == "__main__":
    cases = families.Cases(FOLDER, awkward_strings(200, seed=2), decoded=40)
    for name, file, patches in (
        ("byte_level.json", train_byte_level(), families.BYTE_LEVEL | families.SPLIT),
        ("llama.json", train_llama(), families.LLAMA),
    ):
        text = json.dumps(file, ensure_ascii=False, separators=(",", ":"))
        (FOLDER / name).write_text(text + "\n")
        cases.add_hugging_face(name, patches.values())
    train_sentence_pieces()
    for name in "llama.model", "unigram.model", "trimming.model":
        cases.add_sentence_piece(name)
    cases.write()
