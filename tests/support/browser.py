"""A fixture that opens files in the system's Chromium, headless and with no network."""

import shutil
from pathlib import Path

import pytest

PROGRAMS = ["chromium", "chromium-browser", "google-chrome"]
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic", "--disable-sync"]


@pytest.fixture
def browse():
    """Give a function that opens a report and returns its page, once that is drawn.

    An error in the page's scripts, or a request for anything but a file, fails the test.
    """
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, PROGRAMS)))
    problems = []

    def open_page(file, width=1280, **options):
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        page.on("pageerror", problems.append)
        page.on(
            "console", lambda message: message.type == "error" and problems.append(message.text)
        )
        page.on("request", lambda r: r.url.startswith("file:") or problems.append(r.url))
        page.goto(Path(file).absolute().as_uri())
        page.wait_for_selector("body[data-drawn]")
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        yield open_page
        browser.close()
    assert not problems
