"""Published tokenizers, downloaded, against Hugging Face's and SentencePiece's own ids."""

import json
import subprocess
import sys
import unicodedata
import warnings
import zipfile

import families
import pytest
from awkward import awkward_strings
from conftest import ROOT
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer, models, normalizers

LONG_WORDS = ["Persuasion" * 8_000, "日本語" * 8_000, "'" * 70_000 + ".,'s", "\n" * 70_000]
TEXTS = awkward_strings(7_000, seed=3)


@pytest.fixture(scope="module")
def mistral(tmp_path_factory):
    """The folder of Mistral 7B's tokenizer.model. The package's own dependencies are not needed."""
    folder = tmp_path_factory.mktemp("mistral")
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    subprocess.run([*pip, "--dest", folder, "mistral-common==1.13.1"], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        model = wheel.read("mistral_common/data/tokenizer.model.v1")
    (folder / "tokenizer.model").write_bytes(model)
    return folder


def as_tokenizer_json(path):
    """Hugging Face's form of a SentencePiece BPE: each way to make a piece is a merge."""
    processor = SentencePieceProcessor(model_file=str(path))
    vocab = {processor.id_to_piece(token): token for token in range(len(processor))}
    pieces = sorted(vocab, key=lambda piece: -processor.get_score(vocab[piece]))
    splits = ((piece[:cut], piece[cut:]) for piece in pieces for cut in range(1, len(piece)))
    merges = [(left, right) for left, right in splits if left in vocab and right in vocab]
    bpe = models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer = Tokenizer(bpe)
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    steps = {"normalizer": families.LLAMA_NORMALIZER, "decoder": families.LLAMA_DECODER}
    return json.dumps(json.loads(tokenizer.to_str()) | steps)


def test_mistral_as_tokenizer_json(mistral, tmp_path):
    (tmp_path / "mistral.json").write_text(as_tokenizer_json(mistral / "tokenizer.model"))
    cases = families.Cases(tmp_path, TEXTS, decoded=len(TEXTS))
    cases.add_hugging_face("mistral.json", families.LLAMA.values())
    cases.check("HuggingFaces")


def test_mistral_as_tokenizer_model(mistral, tmp_path):
    cases = families.Cases(tmp_path, TEXTS + LONG_WORDS, decoded=len(TEXTS))
    cases.add_sentence_piece(mistral / "tokenizer.model")
    assert len(cases.texts["plain"]) >= 5_000
    cases.check("SentencePieces")


def test_a_unigram_model_with_the_usual_normalisation(tmp_path):
    # Four hyphens are a tie, which versions of SentencePiece break differently.
    cases = families.Cases(tmp_path, [text for text in TEXTS if "----" not in text], decoded=0)
    cases.add_sentence_piece(hf_hub_download("google-t5/t5-small", "spiece.model"))
    cases.check("SentencePieces")


def test_gpt2(tmp_path):
    cases = families.Cases(tmp_path, TEXTS + LONG_WORDS, decoded=len(TEXTS))
    path = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    cases.add_hugging_face(path, families.BYTE_LEVEL.values())
    cases.add_hugging_face(hf_hub_download("FacebookAI/roberta-base", "tokenizer.json"), [{}])
    cases.check("HuggingFaces")


def gpt2_with_the_rules_of_neox(folder):
    tokenizer = Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_tokens([" " * length for length in range(24, 1, -1)])
    tokenizer.save(str(path := folder / "neox.json"))
    return path


def test_neox(tmp_path):
    try:
        path = hf_hub_download("EleutherAI/pythia-70m", "tokenizer.json")
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        warnings.warn(f"GPT-2's vocabulary stands in for Pythia's: {error}", stacklevel=1)
        path = gpt2_with_the_rules_of_neox(tmp_path)
    # Hugging Face normalises by Unicode 9, so later characters are left out.
    characters = map(chr, range(0x10000))
    composed = [c for c in characters if unicodedata.ucd_3_2_0.decomposition(c)]
    both_forms = [c + unicodedata.normalize("NFD", c) + "\u0323" for c in composed]
    cases = families.Cases(tmp_path, TEXTS + LONG_WORDS + both_forms, decoded=len(TEXTS))
    cases.add_hugging_face(path, [{}])
    cases.check("HuggingFaces")


@pytest.mark.parametrize("name", ["bundled", "openai-community/gpt2", "mistral"])
def test_the_command(tool, mistral, name):
    text = " ".join(TEXTS + LONG_WORDS)
    if name == "mistral":
        model, text = mistral, text.replace("<", "")
        expected = SentencePieceProcessor(model_file=str(mistral / "tokenizer.model")).encode(text)
    else:
        model = ROOT / "models/austen" if name == "bundled" else name
        file = "tokenizer.json"
        path = model / file if name == "bundled" else hf_hub_download(name, file)
        expected = Tokenizer.from_file(str(path)).encode(text, add_special_tokens=False).ids
    output = tool("run", "tokenize", "--model", model, text=text)
    assert [int(token) for token in output.split()] == expected
