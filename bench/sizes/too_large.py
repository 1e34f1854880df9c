"""One input past each limit. tests/python holds the command to these messages."""

import json
import struct
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from .files import ROOT, Arguments, copy_model, framed, write_tensors

Prepare = Callable[[Path], Arguments]
CAPPED: Arguments = ["prlimit", f"--as={10**9}"]
FLA = ROOT / "tests/data/golden/models/fla_gqa_no_gate"


class Refusal(NamedTuple):
    prepare: Prepare
    """Writes into an empty folder, and gives the command's arguments."""
    message: str


def command(line: str) -> Prepare:
    return lambda _: list(line.split())


def file_of(content: Callable[[], bytes]) -> Prepare:
    def prepare(folder: Path) -> Arguments:
        (folder / "file").write_bytes(content())
        return ["inspect", folder / "file"]

    return prepare


def header_of(text: Callable[[], str]) -> Prepare:
    return file_of(lambda: framed(text().encode()))


def shape_of(shape: Callable[[], list[int]], name: str = "x") -> Prepare:
    entry = {"dtype": "F32", "data_offsets": [0, 0]}
    return header_of(lambda: json.dumps({name: entry | {"shape": shape()}}))


def config_with(**changes: Any) -> Prepare:
    return lambda folder: ["generate", "--model", copy_model(folder, **changes)]


def model_file(name: str, text: Callable[[], str]) -> Prepare:
    def prepare(folder: Path) -> Arguments:
        (copy_model(folder) / name).write_text(text())
        return ["generate", "--model", folder]

    return prepare


def npy(header: str) -> bytes:
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header.encode()


def zip_bomb(folder: Path) -> Arguments:
    with (
        zipfile.ZipFile(folder / "file", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("x.npy", "w") as member,
    ):
        for _ in range(400):
            member.write(bytes(2**20))
    return ["inspect", folder / "file"]


def torch_file(pickle: Callable[[], bytes], storage_bytes: int = 0) -> Prepare:
    def prepare(folder: Path) -> Arguments:
        with zipfile.ZipFile(folder / "file", "w") as archive:
            archive.writestr("file/data.pkl", b"\x80\2" + pickle() + b".")
            archive.writestr("file/data/0", bytes(storage_bytes))
        return ["inspect", folder / "file"]

    return prepare


def views_of_one_storage(count: int) -> bytes:
    """A list of tensors, each of all its 2²⁰ floats."""
    size = b"J" + struct.pack("<i", 2**20)
    storage = b"(U\7storagectorch\nFloatStorage\nU\0010U\3cpu" + size + b"tQ"
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"K\0(" + size + b"t(K\1ttR"
    return b"](" + tensor * count + b"e"


def empty_case(folder: Path) -> Arguments:
    return ["check", write_tensors(folder / "case", {name: [0, 2**20, 1, 64] for name in "qkv"})]


ARRAY = "{'descr': '<f4', 'fortran_order': False, 'shape': (%s), }"
REFUSALS = {
    "a header of 2⁶⁰ bytes": Refusal(
        file_of(lambda: struct.pack("<Q", 2**60) + b"{}"), "is cut short"
    ),
    "a header of 101 MiB": Refusal(header_of(lambda: "{" + " " * (101 << 20)), "100 MiB"),
    "a header nested 10⁷ deep": Refusal(header_of(lambda: '{"x":' + "[" * 10**7), "nests"),
    "a header of 10⁷ values": Refusal(shape_of(lambda: [1] * 10**7), "JSON values"),
    "10⁶ axes under a long name": Refusal(shape_of(lambda: [1] * 10**6, "x" * 10**6), "64 axes"),
    "a shape that overflows": Refusal(shape_of(lambda: [2**32] * 2), "too large"),
    "a NumPy header of 1 MB": Refusal(file_of(lambda: npy(" " * 10**6)), "header of more"),
    "a NumPy shape that overflows": Refusal(
        file_of(lambda: npy(ARRAY % f"{2**32}, {2**32}")), "too large"
    ),
    "an archive of 400 MiB of zeros": Refusal(zip_bomb, "unpacks to more"),
    "a pickle of 10⁷ instructions": Refusal(torch_file(lambda: b"}" * 10**7), "instructions"),
    "a pickle nested 10⁵ deep": Refusal(torch_file(lambda: b"N" + b"\x85" * 10**5), "nests"),
    "1,000 views of one storage": Refusal(
        torch_file(lambda: views_of_one_storage(1000), 2**22), "unpacks to more"
    ),
    "a configuration of 3·10⁷ objects": Refusal(
        model_file("config.json", lambda: '{"x":[' + "{}," * 3 * 10**7 + "{}]}"), "JSON values"
    ),
    "10⁹ layers": Refusal(config_with(num_hidden_layers=10**9), "from 1 to 4096"),
    "a vocabulary of 2⁴⁰": Refusal(config_with(vocab_size=2**40), "vocab_size"),
    "a width of 10³⁰⁰": Refusal(config_with(hidden_size=1e300), "hidden_size"),
    "2²¹ heads": Refusal(config_with(num_heads=2**21), "heads must be"),
    "heads of 65,536 × 65,536": Refusal(
        config_with(key_dim=2**16, value_dim=2**16), "the limit is"
    ),
    "FLA's tables for 4,096 wide layers": Refusal(
        config_with(source=FLA, hidden_size=2**21, num_heads=2**10, num_hidden_layers=4096),
        "the limit is",
    ),
    "a window of 2⁴⁰": Refusal(
        config_with(format_version=2, mixer="attention", mask="window", block=2**40), "lower"
    ),
    "a token with the id 2³¹": Refusal(
        model_file("tokenizer.json", lambda: json.dumps({"model": {"vocab": {"a": 2**31}}})),
        "model.vocab.a",
    ),
    "a stop string of 5,000 bytes": Refusal(command("generate --stop " + "x" * 5000), "4096"),
    "10⁶ threads": Refusal(command("generate --threads 1000000"), "1024"),
    "an empty case of 2²⁰ heads": Refusal(empty_case, "this machine has"),
    "a resolution of 10⁸ tokens": Refusal(
        command(f"resolution --length {10**8} --heads 1 --key-dim 2"), "this machine has"
    ),
    "a check of 2⁶² tokens": Refusal(command(f"check --tokens {2**62}"), "this machine has"),
    "a check of 2⁶² streams": Refusal(command(f"check --streams {2**62}"), "this machine has"),
    "a resolution of 2⁶² tokens": Refusal(command(f"resolution --length {2**62}"), "at most"),
    "a resolution of 2²⁰ wide heads": Refusal(
        command(f"resolution --heads {2**20} --key-dim {2**16}"), "this machine has"
    ),
    "a benchmark of 2⁶² streams": Refusal(command(f"bench model --streams {2**62}"), "--streams"),
    "a benchmark of 2⁶² tokens": Refusal(
        command(f"bench model --prompt-tokens {2**62}"), "--prompt-tokens"
    ),
}
