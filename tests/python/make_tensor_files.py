"""Writes tests/data/tensors with PyTorch and NumPy themselves. It also needs ml_dtypes.

Every tensor whose name starts with "m_" is the matrix [[0, 1, 2], [3, 4, 5]], stored its own way.
"""

import argparse
import zipfile
from collections import OrderedDict
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import torch

FOLDER = Path(__file__).parents[1] / "data/tensors"


class Subclass(torch.Tensor):
    pass


class Announces:
    """Whoever runs this pickle prints a word."""

    def __reduce__(self):
        return print, ("executed",)


def state_dict():
    matrix = torch.arange(6.0).reshape(2, 3)
    wide = torch.tensor([[9, 9, 9, 9, 9, 9], [9, 0, 9, 1, 9, 2], [9, 3, 9, 4, 9, 5.0]])
    return OrderedDict(
        m_plain=matrix,
        m_tied=matrix,
        m_parameter=torch.nn.Parameter(matrix.clone()),
        m_subclass=matrix.clone().as_subclass(Subclass),
        m_offset=torch.arange(-2.0, 8)[2:8].reshape(2, 3),
        m_transposed=matrix.T.contiguous().T,
        m_sliced=wide[1:, 1::2],
        m_f64=matrix.double(),
        m_f16=matrix.half(),
        m_bf16=matrix.bfloat16().T.contiguous().T,
        m_i64=matrix.long(),
        expanded=torch.tensor([7.0]).expand(2, 2),
        scalar=torch.tensor(2.5),
        empty=torch.zeros(0, 3),
    )


def repack(name, method):
    with zipfile.ZipFile(FOLDER / "plain.pt") as old:
        members = {member: old.read(member) for member in old.namelist()}
    with zipfile.ZipFile(FOLDER / name, "w", method) as new:
        for member, content in members.items():
            new.writestr(member, content)


def write_torch():
    torch.save(state_dict(), FOLDER / "plain.pt")
    torch.save(state_dict(), FOLDER / "old.pt", _use_new_zipfile_serialization=False)
    checkpoint = {
        "args": argparse.Namespace(rate=1e-3, seen={1, 2}, blob=b"\xff", hook=Announces()),
        "model": state_dict(),
        "optimizer": {"state": {0: {"step": 2**70, "mean": torch.ones(2).to_sparse()}}},
    }
    torch.save(checkpoint, FOLDER / "training.pt", pickle_protocol=5)
    matrix = state_dict()["m_plain"]
    case = {"m_u16": matrix.to(torch.uint16), "in": {"list": [matrix]}, "op": "x", "scale": 0.125}
    torch.save(case, FOLDER / "nested.pt")
    torch.save(matrix, FOLDER / "m_alone.pt")
    torch.save(torch.nn.Linear(1, 1), FOLDER / "module.pt")
    torch.save({"x": matrix.to_sparse()}, FOLDER / "sparse.pt")

    repack("deflated.pt", zipfile.ZIP_DEFLATED)
    with mock.patch("zipfile.ZIP64_LIMIT", 0):
        repack("zip64.pt", zipfile.ZIP_STORED)


def write_numpy():
    matrix = np.arange(6).reshape(2, 3)
    arrays = {f"m_{kind}": matrix.astype(kind) for kind in ("f8", "f4", "f2", "i8", "i4", "u1")}
    arrays |= {
        "m_big": matrix.astype(">f4"),
        "m_fortran_big": np.asfortranarray(matrix.astype(">f8")),
        "m_bf16": matrix.astype(ml_dtypes.bfloat16),
        "cube": np.asfortranarray(np.arange(24.0).reshape(2, 3, 4)),
        "scalar": 2.5,
        "empty": np.zeros((0, 3)),
        "layout": "half",
        "note": np.array(["é歪😀"], dtype=">U8"),
        "op": b"retention",
    }
    np.savez(FOLDER / "stored.npz", **arrays)
    np.savez_compressed(FOLDER / "compressed.npz", **arrays)
    for version in 1, 2, 3:
        with (FOLDER / f"m_version{version}.npy").open("wb") as file:
            np.lib.format.write_array(file, arrays["m_f4"], version=(version, 0))


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    write_torch()
    write_numpy()
