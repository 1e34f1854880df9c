"""Input past a limit is refused by name, within 1 GB. bench/limits times the same cases."""

import subprocess

import pytest
from sizes.files import RETAIN
from sizes.too_large import CAPPED, REFUSALS


@pytest.mark.parametrize("name", REFUSALS)
def test_is_refused_by_name(name, tmp_path):
    prepare, message = REFUSALS[name]
    command = [*CAPPED, RETAIN, *prepare(tmp_path)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert len(result.stderr) < 2000
