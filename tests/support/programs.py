import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def program(name):
    """Where `./run test` has put it."""
    found = shutil.which(name, path=ROOT / ".tools/programs") or shutil.which(name)
    return found or pytest.skip(f"{name} is not installed, and there is no micromamba to fetch it")


def output(name, *arguments, **options):
    command = [name if "/" in str(name) else program(name), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
