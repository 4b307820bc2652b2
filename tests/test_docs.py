"""The manual's examples run, and print what it says they print."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import millpond as mp
import oracle

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A `text` block straight after an example is its output.
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
END = "-- end of example --\n"


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name)
def test_examples(page):
    """A page's examples are one program, in a folder that has `events/`."""
    Path("events").mkdir()
    with oracle.connect() as connection:
        rows = "SELECT i % 10 AS k, i AS v, DATE '2025-12-01' + (i % 60)::INT AS day FROM range(1000) t(i)"
        connection.execute(f"COPY ({rows}) TO 'events/0.parquet'")
    examples = EXAMPLE.findall(page.read_text())
    Path("page.py").write_text("".join(f"{code}\nprint({END!r}, end='')\n" for code, _ in examples))
    done = subprocess.run([sys.executable, "page.py"], capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    for (code, want), got in zip(examples, done.stdout.split(END)[:-1], strict=True):
        assert not want or got == want, code


def test_the_reference_names_every_call_on_frames_and_expressions():
    spans = re.findall(r"`([^`\n]+)`", (ROOT / "docs/reference.md").read_text())
    documented = set(re.findall(r"\w+", " ".join(spans)))
    column = mp.col("a")
    owners = [mp.DataFrame, mp.GroupBy, mp.Expr, *map(type, (column.str, column.dt, column.list, column.struct))]
    public = {*mp.__all__, *(name for owner in owners for name in dir(owner) if not name.startswith("_"))}
    assert public - documented == set()


def test_every_public_name_loads():
    assert [name for name in mp.__all__ if not callable(getattr(mp, name))] == []


def test_every_link_leads_to_a_file_and_heading():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (
                page.name,
                anchor,
            )
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
