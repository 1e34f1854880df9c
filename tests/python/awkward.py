"""Strings that tokenizers get wrong."""

import random

FRAGMENTS = [
    *("the", "quick", "Emma", "don't", "I'll", "we've", "'S", "'re", "'l", "'", "''", "x", "a"),
    *("e", "1", "23", "4.5", "½", "٣", "!", "?!", "...", "--", "_", "\\", '"', "▁", "<0x0A>"),
    *(
        " ",
        " ",
        " ",
        "  ",
        "    ",
        " " * 27,
        "\n",
        "\n\n",
        "\r\n",
        "\t",
        "\v",
        "\0",
        "\x1c",
        "\x7f",
    ),
    *("\x85", "\xa0", "\xad", "\u180e", "\u2003", "\u200b", "\u2028", "\u3000", "\ufeff"),
    *("é", "e\u0301", "ß", "İ", "Привет", "שלום", "नमस्ते", "日本", "語", "歪", "😀", "👩\u200d💻"),
    # What NFC reorders, joins, splits or replaces.
    *("\u0301", "\u0323", "\u0338", "\u0344", "\u212b", "\u0958", "\u0bc6", "\u0bbe", "\ufb01"),
    *("\u1112", "\u1161", "\u11ab", "\u11a7", "하", "\uf900"),
    *("<|begin|>", "<|end|>", "<|endoftext|>", "<|", "end", "|>", "<", "\ufffd", "\U0010ffff"),
    *("<s>", "</s>", "<unk>", "<mask>", "[INST]", "<both>", "<right>", "word", "x<|"),
]


def awkward_strings(count, seed):
    generator = random.Random(seed)
    return ["".join(generator.choices(FRAGMENTS, k=generator.randrange(14))) for _ in range(count)]
