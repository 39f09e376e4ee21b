"""Writing to the terminal. Escape codes, markup and CI commands in untrusted text have no effect."""

import os
import re
import sys
from contextlib import suppress
from typing import TextIO

from rich.console import Console
from rich.text import Text

from fleet_agent.runs.messages import escape_controls

_CI_COMMAND = re.compile(r"^(\s*:)(?=:)|(##)(?=(?:vso)?\[)", re.M)


def printable(text: str) -> str:
    text = escape_controls(text.replace("\r\n", "\n"))
    return _CI_COMMAND.sub(lambda match: match[0] + "\\", text)


def write(text: str, style: str = "", stream: TextIO | None = None) -> None:
    """Write one or more lines, to stdout by default."""
    stream = stream or sys.stdout
    if stream is not None and stream.isatty():
        Console(file=stream, soft_wrap=True).print(Text(printable(text), style))
    else:
        write_raw(printable(text), stream)


def write_raw(text: str, stream: TextIO | None) -> None:
    """Write the text as it is. A closed pipe is ignored, so that it cannot end a run or change the exit code."""
    if stream is None:
        return
    try:
        stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding) + "\n")
        stream.flush()
    except OSError:
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def note(text: str) -> None:
    """Write a line of progress or advice, to stderr."""
    write(text, "dim", sys.stderr)


def write_error(text: str) -> None:
    write(f"error: {text}", "red", sys.stderr)
