"""Writes tests/data/tokenizers: small tokenizers of each family, awkward strings, and the ids and
text that Hugging Face's tokenizers and SentencePiece give for them."""

import contextlib
import io
import json
from pathlib import Path

import families
import sentencepiece
from awkward import awkward_strings
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

FOLDER = Path(__file__).parents[1] / "data/tokenizers"
CORPUS = awkward_strings(2000, seed=1)
TEXTS = awkward_strings(200, seed=2)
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


def hugging_face_cases(name, file, patches):
    (FOLDER / name).write_text(json.dumps(file, ensure_ascii=False, separators=(",", ":")) + "\n")
    for patch in patches.values():
        tokenizer = Tokenizer.from_str(json.dumps(families.patched(file, patch)))
        ids = [tokenizer.encode(text).ids for text in TEXTS]
        decoded = tokenizer.decode_batch(ids[:40])
        yield {"file": name, "patch": patch, "texts": "all", "ids": ids, "decoded": decoded}


def is_plain(text):
    """SentencePiece itself never finds these in a text."""
    return not any(token in text for token in ("<s>", "</s>", "<unk>"))


def sentence_piece_case(name, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SEEN), model_writer=model, minloglevel=2, num_threads=1, **options
    )
    (FOLDER / name).write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ids = processor.encode(list(filter(is_plain, TEXTS)))
    decoded = processor.decode(ids[:40]) if options.get("byte_fallback") else []
    return {"file": name, "texts": "plain", "ids": ids, "decoded": decoded}


def sentence_piece_cases():
    rules = FOLDER / "rules.tsv"
    rules.write_text("65 301\tE9\nFB01\t66 69\nA\t20\n9\t20\n3000\t20\nA0\t20\n200B\t\n2581\t20\n")
    small_map = {"normalization_rule_tsv": rules.name}
    with contextlib.chdir(FOLDER):
        cases = [
            sentence_piece_case(
                "llama.model",
                vocab_size=550,
                model_type="bpe",
                byte_fallback=True,
                normalization_rule_name="identity",
                remove_extra_whitespaces=False,
                allow_whitespace_only_pieces=True,
                user_defined_symbols=["[INST]"],
            ),
            sentence_piece_case("unigram.model", vocab_size=250, **small_map),
            sentence_piece_case(
                "trimming.model", vocab_size=250, model_type="bpe", add_dummy_prefix=False, **small_map
            ),
        ]
    rules.unlink()
    return cases


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    variants = [
        *hugging_face_cases("byte_level.json", train_byte_level(), families.BYTE_LEVEL),
        *hugging_face_cases("llama.json", train_llama(), families.LLAMA),
        *sentence_piece_cases(),
    ]
    texts = {"all": TEXTS, "plain": list(filter(is_plain, TEXTS))}
    cases = json.dumps({"texts": texts, "variants": variants}, separators=(",", ":"))
    (FOLDER / "cases.json").write_text(cases + "\n")
