"""The settings in which each family of tokenizers occurs, as patches for a tokenizer.json."""

import copy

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


def patched(value, patch):
    """As RFC 7386 has it."""
    if not isinstance(patch, dict):
        return copy.deepcopy(patch)
    result = dict(value) if isinstance(value, dict) else {}
    for key, inner in patch.items():
        result[key] = patched(result.get(key), inner)
    return {key: inner for key, inner in result.items() if inner is not None}
