"""Every Python block in the README and the manual runs: a page's blocks share their names."""

import doctest
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import minichain

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, marks=[] if p.stem == "README" else pytest.mark.slow) for p in PAGES],
    ids=lambda page: page.name,
)
def test_the_samples_run(page, tmp_path):
    # In a process of its own, since a sample may change it for good, as compat.install() does.
    command = [sys.executable, "-P", "-W", "error", __file__, page]
    environment = {**os.environ, "MPLBACKEND": "Agg", "PYTHONPATH": str(ROOT)}
    assert subprocess.run(command, cwd=tmp_path, env=environment).returncode == 0


def test_the_tour_quotes_todays_code():
    quoting = runpy.run_path(str(ROOT / "docs" / "quote_source.py"))
    text = quoting["PAGE"].read_text(encoding="utf-8")
    assert len(quoting["QUOTE"].findall(text)) == text.count("```py\n") > 0
    assert quoting["with_current_code"](text) == text, "run python docs/quote_source.py"


def run_samples(page):
    minichain.seed(0)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start(1))
        if block[1].startswith(">>>"):
            test = doctest.DocTestParser().get_doctest(block[1], names, page.name, str(page), line)
            test.globs = names
            assert runner.run(test, clear_globs=False).failed == 0
        else:
            exec(compile("\n" * line + block[1], str(page), "exec"), names)


if __name__ == "__main__":
    run_samples(Path(sys.argv[1]))
