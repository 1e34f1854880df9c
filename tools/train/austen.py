"""Writes the bundled model's corpus: Jane Austen's novels, from Debian's r-cran-janeaustenr."""

import argparse
import subprocess
import tempfile
import zlib
from pathlib import Path

import rdata

PACKAGE = "r-cran-janeaustenr"
HELD_OUT = "persuasion"


def read_novels(data: Path) -> dict[str, str]:
    """Each novel by name, its lines joined by newlines, from R's lazy-load database."""
    index = rdata.read_rds(data / "Rdata.rdx")
    database = (data / "Rdata.rdb").read_bytes()
    novels = {}
    for name, (offset, size) in index["variables"].items():
        # A record is four bytes of length and then a zlib stream.
        record = zlib.decompress(database[offset + 4 : offset + size])
        lines = rdata.conversion.convert(rdata.parser.parse_data(record, extension=".rds"))
        novels[str(name)] = "\n".join(lines)
    return novels


def download_novels() -> dict[str, str]:
    """Unpacks the package without installing it, which would bring all of R."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "download", PACKAGE], cwd=folder, check=True)
        subprocess.run(["dpkg-deb", "-x", next(Path(folder).glob("*.deb")), folder], check=True)
        return read_novels(Path(folder, "usr/lib/R/site-library/janeaustenr/data"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="receives train.txt and persuasion.txt")
    folder = parser.parse_args().folder
    novels = download_novels()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{HELD_OUT}.txt").write_bytes(novels.pop(HELD_OUT).encode())
    (folder / "train.txt").write_bytes("\n".join(novels.values()).encode())


if __name__ == "__main__":
    main()
