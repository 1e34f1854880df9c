"""Includes point down the table in CONTRIBUTING.md, never up."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[2]


def includes(folder: str) -> list[tuple[Path, str]]:
    files = (ROOT / folder).rglob("*.[ch]*")
    found = [(f, name) for f in files for name in re.findall(r'#include "(.+)"', f.read_text())]
    assert found, folder
    return found


def test_each_folder_includes_only_those_below_it() -> None:
    rows = re.findall(r"^\| (`[^|]+/`) \|", (ROOT / "CONTRIBUTING.md").read_text(), re.M)
    layers = [
        folder for row in rows for folder in re.findall(r"`((?:src|kernels|tools)/.+?)`", row)
    ]
    assert {f"src/{folder.name}/" for folder in (ROOT / "src").iterdir()} <= set(layers)
    for depth, layer in enumerate(layers):
        above = tuple(name.removeprefix("src/") for name in layers[:depth])
        for file, name in includes(layer):
            assert not (name.startswith(above) and (ROOT / "src" / name).exists()), (file, name)


def test_the_command_includes_only_public_headers_and_plumbing() -> None:
    for file, name in includes("tools/cli") + includes("tools/serve"):
        is_own = "/" not in name and (file.parent / name).exists()
        assert is_own or re.fullmatch(r"(retain|base|serve)/[\w/]+\.h(pp)?", name), (file, name)


def test_the_python_modules_import_in_no_circle() -> None:
    imports = {}
    for file in (ROOT / "src/bindings/python/retain").glob("_[a-z]*.py"):
        found = re.findall(r"^ *from \.(\w*) import (.+)", file.read_text(), re.M)
        imports[file.stem] = {name for one, many in found for name in (one or many).split(", ")}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("_states") < order.index("_operators")


def names_in(code: str) -> set[str]:
    """Of the types, functions and constants that start a line."""
    types = r"^(?:struct|class|enum class|enum|using) (\w+)[ ;]"
    others = r"^(?!template|namespace|using)\w[^=({\n]*[ &*](\w+)(?:\(| =)"
    return {name for pattern in (types, others) for name in re.findall(pattern, code, re.M)}


def test_no_test_file_hides_a_shared_helper_or_tolerance() -> None:
    """Compiled as one file, the tests after it would silently get its own in that one's place."""
    files = [file for file in (ROOT / "tests").rglob("*.?pp") if "emulator" not in file.parts]
    shared = set().union(*(names_in(f.read_text()) for f in files if f.suffix == ".hpp"))
    assert {"kTolerance", "same_bits", "Problem"} <= shared
    for file in files:
        own = re.findall(r"^namespace \{$(.*?)^\}  // namespace$", file.read_text(), re.M | re.S)
        assert not names_in("".join(own)) & shared, file
