"""The `serve` command, which shows the report as a live page."""

import errno
import getpass
import ipaddress
import socket
from pathlib import Path
from typing import Any

import click

from ..model.errors import needs_extra
from .list_sweeps import cells_of, describe, find_sweeps


@click.command()
@click.argument(
    "folder",
    metavar="[DIR]",
    default=".",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8642,
    help="The port to listen on, or 0 for any free one. Default: 8642.",
)
@click.option("--host", default="127.0.0.1", help="The address to listen on. Default: 127.0.0.1.")
@click.option("--read-only", is_flag=True, help="Let nobody steer a sweep from the page.")
def serve(folder: Path, port: int, host: str, read_only: bool) -> None:
    """Show your sweeps in a browser, as a page that stays up to date.

    DIR is one sweep's folder, or a folder that holds several. The default is the current folder.
    This prints the page's address, which contains a secret token. It also prints the ssh command
    that lets you open the page from another machine.

    \b
    Example:
      procpool-tune serve sweeps
    """
    from ..server.access import Access
    from ..server.sweeps import Sweeps

    access = Access(host)
    try:
        with needs_extra("serve", "serve"):
            from ..server.app import Server
        server = Server(
            Sweeps(folder, lambda root: list(find_sweeps(root)), _describe),
            access,
            can_steer=not read_only,
        )
    except ImportError as error:
        raise click.ClickException(str(error)) from None
    with _listen(host, port) as listener:
        _announce(listener, access.token)
        server.run(listener)


def _describe(folder: Path) -> dict[str, Any]:
    row = describe(folder)
    return {"started": row["started"], "cells": cells_of(row)[1:]}


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            problem = f"port {port} is in use; name another with --port, or --port 0 for a free one"
        else:
            problem = f"cannot listen on {host}, port {port}: {error}; check --host and --port"
        raise click.ClickException(problem) from None


def _announce(listener: socket.socket, token: str) -> None:
    host, port = listener.getsockname()[:2]
    address, machine = ipaddress.ip_address(host), socket.gethostname()
    name = machine if address.is_unspecified else f"[{host}]" if address.version == 6 else host
    click.echo(f"http://{name}:{port}/?token={token}")
    if address.is_loopback:
        click.echo("From another machine, run this there, and then open that URL:")
        click.echo(f"  ssh -N -L {port}:{name}:{port} {getpass.getuser()}@{machine}")
    else:
        click.echo("Other machines can reach this port, and its traffic is not encrypted.")
    click.echo("Whoever has the URL can use the page. Ctrl-C ends this server, and no sweep.")
