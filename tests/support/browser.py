"""A fixture that opens pages in the system's Chromium, headless and with no network."""

import shutil
from pathlib import Path

import pytest

PROGRAMS = ["chromium", "chromium-browser", "google-chrome"]
OFFLINE = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-quic",
    "--disable-sync",
]


@pytest.fixture
def browse():
    """Give a function that opens a report and returns its page, once that is drawn.

    It takes a file or a server's URL. An error in the page's scripts fails the test, and so does a
    request for anything else. A request that the server refuses, or never answers, does not.
    """
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, PROGRAMS)))
    problems = []

    def open_page(where, width=1280, **options):
        is_served = str(where).startswith("http:")
        url = where if is_served else Path(where).absolute().as_uri()
        own = (url.partition("?")[0] if is_served else "file:", "data:", "blob:")

        def on_console(message):
            if message.type == "error" and not (is_served and "Failed to load" in message.text):
                problems.append(message.text)

        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        page.on("pageerror", problems.append)
        page.on("console", on_console)
        page.on("request", lambda r: r.url.startswith(own) or problems.append(r.url))
        page.goto(url)
        page.wait_for_selector("body[data-drawn]")
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        yield open_page
        browser.close()
    assert not problems
