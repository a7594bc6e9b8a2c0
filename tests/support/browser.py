import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

OFFLINE = (
    "--headless --disable-quic --no-first-run --disable-background-networking --disable-sync "
    "--disable-component-update --disable-crash-reporter --enable-unsafe-swiftshader"
)


def chromium(page, *flags):
    program = shutil.which("chromium") or shutil.which("chromium-browser") or "google-chrome"
    command = [program, *OFFLINE.split(), f"--user-data-dir={Path('browser').absolute()}", *flags]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", "--virtual-time-budget=60000"]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    url = Path(page).absolute().as_uri()
    return subprocess.run([*command, url], capture_output=True, text=True, check=True).stdout


def evaluate(page, body):
    """What a JavaScript function with that body returns, once the report has drawn itself."""
    probe = f"""<script>
        const timer = setInterval(() => {{
          if (!document.body.dataset.drawn) return;
          clearInterval(timer);
          const all = (selector) => [...document.querySelectorAll(selector)];
          document.body.dataset.answer = JSON.stringify((() => {{ {body} }})());
        }}, 100);
    </script>"""
    Path("probed.html").write_text(Path(page).read_text() + probe)
    answer = re.search(r'<body[^>]* data-answer="([^"]*)"', chromium("probed.html", "--dump-dom"))
    assert answer, "the page did not finish drawing"
    return json.loads(html.unescape(answer[1]))
