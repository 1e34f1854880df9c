"""The settings in which each family of tokenizers occurs, as patches for a tokenizer.json, and the
cases.json that holds the C++ tests to other libraries' results."""

import copy
import json
import os
import re
import subprocess
from pathlib import Path

from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer

LLAMA_DECODER = {
    "type": "Sequence",
    "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ],
}
LLAMA_NORMALIZER = {
    "type": "Sequence",
    "normalizers": [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ],
}


def metaspace(scheme, split):
    step = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}
    return {"normalizer": None, "pre_tokenizer": step}


LLAMA = {
    "legacy": {},
    **{
        f"{scheme}{'-split' * split}": metaspace(scheme, split)
        for scheme in ("first", "always", "never")
        for split in (False, True)
    },
    "unknown-fused": {"model": {"byte_fallback": False}},
    "unknown-split": {"model": {"byte_fallback": False}, **metaspace("always", True)},
    "unknown-apart": {"model": {"byte_fallback": False, "fuse_unk": False}},
}
BYTE_LEVEL = {
    "gpt2": {},
    "nfc": {"normalizer": {"type": "NFC"}},
    "prefix": {"pre_tokenizer": {"add_prefix_space": True}},
    "whole": {"pre_tokenizer": {"use_regex": False}},
}


def split(pattern, behavior="Isolated", invert=False):
    pattern = pattern if isinstance(pattern, dict) else {"Regex": pattern}
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}


def byte_level(add_prefix_space=False, use_regex=False):
    options = {"add_prefix_space": add_prefix_space, "use_regex": use_regex, "trim_offsets": True}
    return {"type": "ByteLevel", **options}


def digits(individual):
    return {"type": "Digits", "individual_digits": individual}


def punctuation(behavior):
    return {"type": "Punctuation", "behavior": behavior}


def in_sequence(*steps):
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": list(steps)}}


CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
# Words as Llama 3 and Granite 4 have them, and cut at capitals as Mistral and Falcon-H1 do.
WORDS = rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
CASED_WORDS = (
    rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}"
    rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"
)
SPLIT = {
    "llama3": in_sequence(split(WORDS), byte_level()) | {"model": {"ignore_merges": True}},
    "digits": in_sequence(digits(True), byte_level(use_regex=True)),
    "falcon": in_sequence(punctuation("Contiguous"), byte_level(use_regex=True), digits(False)),
    "merged": in_sequence(split(r"\b|e+", "MergedWithNext"), byte_level(add_prefix_space=True)),
}


def patched(value, patch):
    """As RFC 7386 has it."""
    if not isinstance(patch, dict):
        return copy.deepcopy(patch)
    result = dict(value) if isinstance(value, dict) else {}
    for key, inner in patch.items():
        result[key] = patched(result.get(key), inner)
    return {key: inner for key, inner in result.items() if inner is not None}


class Cases:
    def __init__(self, folder, texts, decoded):
        # SentencePiece itself never finds its special tokens in a text.
        plain = [text for text in texts if not re.search("<s>|</s>|<unk>", text)]
        self.folder = folder
        self.texts = {"all": texts, "plain": plain}
        self.decoded = decoded
        self.variants = []

    def add_hugging_face(self, path, patches):
        file = json.loads((self.folder / path).read_text())
        for patch in patches:
            tokenizer = Tokenizer.from_str(json.dumps(patched(file, patch)))
            encodings = tokenizer.encode_batch_fast(self.texts["all"], add_special_tokens=False)
            ids = [encoding.ids for encoding in encodings]
            decoded = tokenizer.decode_batch(ids[: self.decoded])
            self.variants.append(
                {"file": str(path), "patch": patch, "texts": "all", "ids": ids, "decoded": decoded}
            )

    def add_sentence_piece(self, path):
        processor = SentencePieceProcessor(model_file=str(self.folder / path))
        ids = processor.encode(self.texts["plain"])
        # Without byte fallback, it prints a mark for the unknown token, and we print nothing.
        has_bytes = processor.is_byte(processor.piece_to_id("<0x00>"))
        decoded = processor.decode(ids[: self.decoded]) if has_bytes else []
        self.variants.append({"file": str(path), "texts": "plain", "ids": ids, "decoded": decoded})

    def write(self):
        cases = json.dumps({"texts": self.texts, "variants": self.variants}, separators=(",", ":"))
        (self.folder / "cases.json").write_text(cases + "\n")

    def check(self, library):
        """The C++ test encodes each text whole, a byte at a time and in pieces, and decodes it."""
        self.write()
        program = Path(__file__).parents[2] / "build/tests/retain_tests"
        result = subprocess.run(
            [program, f"--gtest_filter=TokenizerCases.Have{library}*"],
            env=os.environ | {"RETAIN_TOKENIZERS": str(self.folder)},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        assert "[  PASSED  ] 1 test" in result.stdout, result.stdout[:4000]
