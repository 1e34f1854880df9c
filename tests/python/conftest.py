"""These tests hold build/retain to PyTorch and to Hugging Face, so they need Python packages and
downloads. .ci/run runs them, and tools/test does not."""

import subprocess
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def one_thread():
    """PyTorch's idle threads would spin while the checker runs."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def tool():
    def run(name, *arguments, text=None, status=0):
        command = [ROOT / "tools" / name, *map(str, arguments)]
        result = subprocess.run(command, input=text and text.encode(), capture_output=True)
        assert result.returncode == status, result.stderr.decode()
        return (result.stderr if status else result.stdout).decode()

    return run
