"""`token-budget serve`."""

import gc
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from ..core.errors import TokenBudgetError
from ..counting.prices import find_rates
from ..counting.request_tokens import count_request_tokens
from .terminal import prices_in, prices_option, say, specs_in, specs_option

_DEFAULT_UPSTREAM = "https://api.anthropic.com"
_CACHE_OPTIONS = {"5m": True, "1h": "1h", "off": False}
_ANY_MODEL = "claude-opus-5-6"
_KEEP_ALIVE = 120  # seconds; longer than clients keep an idle connection, or they would reuse a closing one
_OBJECTS_PER_COLLECTION = 50_000  # at the default of 700, each long request sets off many collections
_THREAD_TURN = 0.001  # seconds; a request waits this long, at each step, for a thread that fits a huge one


@click.command()
@click.option(
    "--upstream",
    default=_DEFAULT_UPSTREAM,
    show_default=True,
    metavar="URL",
    help="The API's base URL.",
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8787, show_default=True, help="0 picks a free one."
)
@click.option("--max-tokens", type=click.IntRange(1), help="The most that a request's input may take.")
@click.option("--max-cost", type=float, metavar="DOLLARS", help="Stop an account that has spent this much.")
@click.option("--summarize", is_flag=True, help="At a cut, have the model write a summary.")
@click.option(
    "--cache",
    type=click.Choice([*_CACHE_OPTIONS]),
    default="5m",
    show_default=True,
    help="How long our cache markers last.",
)
@click.option("--store", metavar="FILE|URL", help="Keep state and accounts in this SQLite file, or in Redis.")
@click.option("--log", type=Path, metavar="FILE", help="Append each exchange, with its text, to this file.")
@click.option("--shared", is_flag=True, help="Treat all credentials as one caller, for a token that rotates.")
@click.option(
    "--reserve", type=click.IntRange(0), default=0, help="Tokens of the budget to leave for the reply."
)
@click.option(
    "--keep-tool", "keep_tools", multiple=True, metavar="NAME", help="Keep this tool's results at a cut."
)
@click.option("--max-result-tokens", type=click.IntRange(1), help="Shorten any tool result past this size.")
@click.option("--model", help="The model behind a name that does not show it, such as a deployment's.")
@click.option("--platform", help="The platform, where a model's id does not show it.")
@click.option(
    "--max-body-bytes", type=click.IntRange(1), help="The largest body to fit. The default is 64 MiB."
)
@prices_option
@specs_option
def serve(
    host: str, port: int, cache: str, prices: Path | None, folders: tuple[Path, ...], **given: Any
) -> None:
    """Run a proxy that keeps any app's requests in budget. Point the app's base URL at it.

    It fits `POST /v1/messages` and `POST .../chat/completions`, and passes everything else through. It needs
    the `serve` extra.
    """
    try:
        import uvicorn

        from ..proxy import BudgetProxy
        from ..proxy.listening import BACKLOG, listen, url_of
        from .access_log import AccessLog
    except ModuleNotFoundError as error:
        raise TokenBudgetError(f"serve needs {error.name}: install token-budget-anthropic[serve]") from None

    access_log, upstream = AccessLog(), given["upstream"]
    options = {name: value for name, value in given.items() if value is not None}
    options |= {"cache": _CACHE_OPTIONS[cache], "prices": prices_in(prices), "specs": specs_in(folders)}
    with listen(host, port) as listener:
        proxy = BudgetProxy(on_event=access_log.note, **options)
        url = url_of(listener)
        if urlsplit(upstream).netloc.replace("localhost", "127.0.0.1") == urlsplit(url).netloc:
            raise TokenBudgetError(f"upstream: {url} is this proxy; give the URL of the API")
        _prepare_process()
        config = uvicorn.Config(
            access_log.around(proxy),
            interface="asgi3",
            ws="none",
            log_level="critical",
            access_log=False,
            server_header=False,
            date_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE,
            backlog=BACKLOG,
        )
        server = uvicorn.Server(config)
        for stop in (signal.SIGINT, signal.SIGTERM):  # uvicorn passes the signal on once it has stopped
            signal.signal(stop, lambda *_: setattr(server, "should_exit", True))
        say(_greeting(upstream, url))
        with access_log:
            server.run([listener])
    gc.unfreeze()  # so that a SQLite store is closed at exit, which moves its journal into the file


def _greeting(upstream: str, url: str) -> str:
    text = f"Sending requests on to {upstream}. Point your app here:\n\n  export ANTHROPIC_BASE_URL={url}\n"
    version = "" if upstream.rstrip("/").endswith("/v1") else "/v1"  # OpenAI's clients do not add it
    return f"{text}\nFor an OpenAI client, the base URL is {url}{version}\n"


def _prepare_process() -> None:
    """Load what the first requests would wait for, and tune Python for many requests at once."""
    import_module("numpy")
    find_rates(_ANY_MODEL)
    count_request_tokens({"model": _ANY_MODEL, "messages": [{"role": "user", "content": "Hello. " * 1000}]})
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    sys.setswitchinterval(_THREAD_TURN)
