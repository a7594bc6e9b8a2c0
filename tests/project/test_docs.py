"""The code of the README, the tutorial and the guides runs as it is printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.doc_pages import script_of
from support.marks import slow
from support.processes import ROOT

from benchmarks.loopback import confined

pytestmark = pytest.mark.needs_extras

GUIDES = sorted(str(page.relative_to(ROOT)) for page in (ROOT / "docs/guides").glob("*.md"))
WITHOUT_CODE = {"docs/guides/troubleshooting.md"}


@pytest.mark.parametrize(
    "page",
    ["README.md", slow("docs/tutorial.md"), *(slow(p) for p in GUIDES if p not in WITHOUT_CODE)],
)
def test_the_code_of_a_page_runs(page, monkeypatch):
    script = script_of(ROOT / page)
    assert script, "a page of this kind shows code that can be run"
    Path("page_under_test.py").write_text(script)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    # Beside other tests, a second thread would spin while it waits for a core.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    with confined([sys.executable, "page_under_test.py"]) as options:
        done = subprocess.run(**options, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    # A sweep goes on when its trials fail, so a mistake in a trial's code would not show above.
    if "first to fail" not in (ROOT / page).read_text():
        assert "first to fail" not in done.stderr, done.stderr


@pytest.mark.parametrize("page", ["README.md", "CONTRIBUTING.md"])
def test_the_links_of_a_page_outside_the_site_lead_somewhere(page):
    """`make docs` checks the links of all the other pages."""
    for link in re.findall(r"\]\((.+?)\)", (ROOT / page).read_text()):
        path, _, anchor = link.partition("#")
        assert (ROOT / path).exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.+)", (ROOT / path).read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], link
