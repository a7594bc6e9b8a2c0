"""Turns a page of the manual into one script, so that a test can run the page from top to bottom.

- A block whose fence has `title="train.py"` is saved as that file.
- Any other `python` block is run. A page's blocks share their variables, as cells of a notebook do.
- An `sh` block is run by bash, and each of its commands must succeed.
- Other blocks, such as `text`, show output and are left alone.
- A comment just above a block, `<!-- not run: the reason -->`, leaves the block out.
"""

import re

_BLOCK = re.compile(
    r"^(?P<skipped><!-- not run: .+ -->\n)?"
    r'```(?P<language>\w*)(?: title="(?P<file>[^"]+)")?\n(?P<body>(?s:.*?))^```$',
    re.MULTILINE,
)


def script_of(page):
    parts = []
    for block in _BLOCK.finditer(page.read_text()):
        body = block["body"]
        if block["skipped"]:
            continue
        if block["file"]:
            parts.append(f"__import__('pathlib').Path({block['file']!r}).write_text({body!r})\n")
        elif block["language"] == "python":
            parts.append(body)
        elif block["language"] == "sh":
            command = ["bash", "-euo", "pipefail", "-c", body]
            parts.append(f"__import__('subprocess').run({command!r}, check=True)\n")
    return "".join(parts)
