"""Fills the command line's reference with each command's help, so that the text exists once."""

import click

from procpool_tune.cli import main

MARKER = "<!-- the help of every command -->"


def on_page_markdown(markdown, **_):
    if MARKER not in markdown:
        return markdown
    group, sections = click.Context(main, info_name="procpool-tune", terminal_width=88), []
    for name, command in sorted(main.commands.items()):
        text = command.get_help(click.Context(command, group, info_name=name))
        sections.append(f"## `{name}`\n\n```text\n{text}\n```\n")
    return markdown.replace(MARKER, "\n".join(sections))
