"""An exception as plain data."""

from __future__ import annotations

import linecache
import os
import re
import reprlib
import traceback
from types import ModuleType
from typing import Any

_MESSAGE, _VALUE = 1500, 4000
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = _VALUE
_brief.maxlist = _brief.maxtuple = _brief.maxset = _brief.maxdict = _brief.maxlong = 60


def unwrap(error: BaseException) -> BaseException:
    """Return the project's own error from inside pytest's."""
    while type(error).__name__ in ("CollectError", "ConftestImportFailure") and error.__context__:
        error = error.__context__
    return error


def said(error: BaseException) -> str:
    """Return the message, in Python's usual words where a module's own `__getattr__` gives only the name."""
    if _is_bare_name(error):
        return f"module '{error.obj.__name__}' has no attribute '{error}'"  # type: ignore[attr-defined]
    return str(error)


def _is_bare_name(error: BaseException) -> bool:
    is_modules = isinstance(error, AttributeError) and isinstance(getattr(error, "obj", None), ModuleType)
    return is_modules and error.args == (getattr(error, "name", None),)


def describe(error: BaseException, root: str) -> dict[str, Any]:
    kind = type(error).__name__
    try:
        message = said(error).replace(root + "/", "")[:_MESSAGE]
    except Exception:
        message = ""
    found = {"error": kind, "message": f"{kind}: {message}".rstrip(": "), "frames": _frames(error, root)}
    cause = error.__cause__ or error.__context__
    if cause:
        found.update(cause=type(cause).__name__, cause_frames=_frames(cause, root))
    for frame, line in traceback.walk_tb(error.__traceback__) if isinstance(error, AssertionError) else ():
        # pytest explains only the assertions in test files, and not those of unittest or of a helper.
        plain = re.match(r"\s*assert (\w+) == (\w+)\s*(,|$)", linecache.getline(frame.f_code.co_filename, line))
        sides = ("first", "second") if frame.f_code.co_name == "assertEqual" else plain.groups()[:2] if plain else ()
        if sides and frame.f_locals.keys() >= set(sides):
            found["compared"] = compared(*(frame.f_locals[name] for name in sides))
    return found


def compared(left: Any, right: Any) -> list[str]:
    return [_brief.repr(left), _brief.repr(right)]


def _frames(error: BaseException, root: str) -> list[tuple[str, int]]:
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if _is_bare_name(error):
        del places[-1]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 1))
    frames = [(os.path.relpath(name, root), line) for name, line in places if line and name.startswith(root + "/")]
    return frames[:10] + frames[10:][-20:]
