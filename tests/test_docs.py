"""The manual's Python code and the examples run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from batchlas import tuning

ROOT = Path(__file__).parent.parent
EXAMPLES = {
    page.name: code
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if (code := "".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)))
}


@pytest.mark.only("cpu")
@pytest.mark.parametrize("page", EXAMPLES)
def test_the_manual(page, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "directory", lambda: tmp_path)
    exec(EXAMPLES[page], {})


@pytest.mark.only("cpu")
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/[!_]*.py")), ids=lambda x: x.stem)
def test_examples(example):
    done = subprocess.run([sys.executable, example], capture_output=True, text=True)
    assert "the results agree" in done.stdout, done.stderr
