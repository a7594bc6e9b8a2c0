"""The troubleshooting guide quotes messages in the words that users will see."""

import ast
import re

from support.processes import ROOT

VARIES = "..."


def messages_in(node):
    """Yield the text of each string, with `VARIES` for its fields. Docstrings are left out."""
    match node:
        case ast.Expr(value=ast.Constant()):
            pass
        case ast.Constant(value=str(text)):
            yield text
        case ast.JoinedStr(values=parts):
            yield "".join(p.value if isinstance(p, ast.Constant) else VARIES for p in parts)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from messages_in(child)


def test_each_message_that_the_guide_quotes_is_in_the_source():
    guide = (ROOT / "docs/guides/troubleshooting.md").read_text()
    quotes = re.findall(r"^### `(.+)`$", guide, re.MULTILINE)
    sources = (ast.parse(path.read_text()) for path in (ROOT / "procpool_tune").rglob("*.py"))
    messages = [text for source in sources for text in messages_in(source)]

    def is_in_a_message(quote):
        fragments = (re.escape(fragment.strip()) for fragment in quote.split(VARIES))
        return any(map(re.compile(".*".join(fragments), re.DOTALL).search, messages))

    assert quotes
    assert [quote for quote in quotes if not is_in_a_message(quote)] == []
