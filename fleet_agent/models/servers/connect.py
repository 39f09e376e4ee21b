"""Connecting to a server, and detecting its kind."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from fleet_agent.models.servers.connection import Connection
from fleet_agent.models.servers.llama_server import LlamaServer
from fleet_agent.models.servers.ollama import Ollama
from fleet_agent.models.servers.openai_style import OpenAIStyle
from fleet_agent.models.servers.server import POLL_SECONDS, Say, Server, ServerOptions, retry
from fleet_agent.models.servers.vllm import Vllm

KINDS: tuple[type[Server], ...] = (LlamaServer, Ollama, Vllm, OpenAIStyle)  # the most general comes last


def connect(url: str, options: ServerOptions, say: Say, check: Callable[[], None] = lambda: None) -> Server:
    """Return the server at the URL. `check` may raise to give up, also while the server is loading its model."""
    connection = Connection(url)

    def recognise(found: Future[Server | None]) -> None:
        try:
            found.set_result(next(filter(None, (kind.recognise(connection, options, say) for kind in KINDS)), None))
        except Exception as error:
            found.set_exception(error)

    def once() -> Server | None:
        found: Future[Server | None] = Future()
        threading.Thread(target=recognise, args=(found,), daemon=True).start()
        while not wait([found], POLL_SECONDS).done:
            check()
        return found.result()

    server = retry(connection, once, say, check)
    if server is None:
        raise connection.fault(
            "has no list of models at /v1/models", "Check the address, or name a model with --model."
        )
    return server
