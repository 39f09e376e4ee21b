"""Writing to the terminal. Escape codes, markup and CI commands in untrusted text have no effect."""

import os
import re
import sys
from contextlib import suppress
from typing import TextIO

from rich.console import Console
from rich.text import Text

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_CI_COMMAND = re.compile(r"^(\s*:)(?=:)|(##)(?=(?:vso)?\[)", re.M)


def printable(text: str) -> str:
    text = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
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


def complain(text: str) -> None:
    write(f"error: {text}", "red", sys.stderr)
