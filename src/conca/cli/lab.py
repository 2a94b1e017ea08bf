"""`conca lab`: the command that starts the browser interface."""

import importlib.util
import sys
import threading
lazy import webbrowser

import click

from conca.cli.options import json_option, seed_option
from conca.cli.output import print_result
from conca.cli.process import release_termination_signals
lazy from conca.lab.security import create_listener, get_url
lazy from conca.lab.server import run_server
lazy from conca.utils.validation import check_integer


@click.command("lab")
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="[default: 8765, or a free port]"
)
@click.option(
    "--open/--no-open",
    "open_browser",
    default=None,
    help="Open a browser.  [default: on a terminal]",
)
@seed_option
@json_option
def start_lab(
    *, port: int | None, open_browser: bool | None, seed: int | None, as_json: bool
) -> None:
    """Start the browser interface, which requires no code. Ctrl-C stops the server."""
    if importlib.util.find_spec("nicegui") is None:
        raise ValueError(
            'the lab requires NiceGUI: in the conca source directory, run pip install ".[lab]"'
        )
    if seed is not None:
        check_integer("seed", seed, minimum=0)
    if open_browser is None:
        open_browser = sys.stdout.isatty()
    with create_listener(port) as listener:
        url = get_url(listener)
        print_result(as_json, {"url": url}, f"The lab is at {url} (Ctrl-C ends it)")
        sys.stdout.flush()
        if open_browser:
            # The browser starts while the server loads, and its request waits in the backlog.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        release_termination_signals()  # the server has its own handlers
        run_server(listener, seed)
