import re
from pathlib import Path

import retain

PAGE = (Path(__file__).parents[3] / "docs/python.md").read_text()


def test_the_examples_run(capsys):
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.S)), {})
    assert "Cause: decay_timing" in capsys.readouterr().out


def test_the_reference_names_all_that_is_public():
    assert [name for name in retain.__all__ if not re.search(rf"\b{name}\b", PAGE)] == []


def test_the_training_examples_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs/torch.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), {})
    assert retain.Model("folder").output_dim == 4
