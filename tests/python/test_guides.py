"""Follows each page of docs/guides as a reader would, in a scratch folder.

A block of `sh` must succeed. In a block of `console`, the lines after "$ " are run, and the others
must appear in what they print. A block of any other language is the file that its first line names.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))


def run(script, folder):
    path = os.pathsep.join([str(ROOT / "build"), str(Path(sys.executable).parent)])
    return subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        cwd=folder,
        env=os.environ | {"PATH": path + os.pathsep + os.environ["PATH"]},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run_console(block, folder):
    lines = block.splitlines()
    result = run("\n".join(line[2:] for line in lines if line.startswith("$ ")), folder)
    shown = " ".join(line for line in lines if not line.startswith("$ "))
    assert shown.split(), "a block that shows no output belongs in sh"
    assert " ".join(shown.split()) in " ".join(result.stdout.split()), result.stdout
    assert result.returncode == (1 if "Cause:" in shown else 0), result.stdout


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_the_commands_do_what_the_guide_says(guide, tmp_path):
    for name in ("build", "examples", "models", "LICENSE"):
        (tmp_path / name).symlink_to(ROOT / name)
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", guide.read_text(), re.M | re.S)
    assert blocks
    for language, block in blocks:
        if language == "sh":
            result = run(block, tmp_path)
            assert result.returncode == 0, result.stdout
        elif language == "console":
            run_console(block, tmp_path)
        else:
            (tmp_path / re.match(r"(?:#|//) (\w+\.\w+)\n", block)[1]).write_text(block)


def test_there_is_a_guide_for_each_use():
    assert {guide.stem for guide in GUIDES} >= {"stream", "check", "embed"}
