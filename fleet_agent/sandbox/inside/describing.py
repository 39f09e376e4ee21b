"""Converting an exception to plain data."""

from __future__ import annotations

import inspect
import linecache
import os
import re
import reprlib
import traceback
from contextlib import suppress
from types import ModuleType
from typing import Any

_MAX_MESSAGE, _MAX_VALUE = 1500, 4000
_long_repr = reprlib.Repr()
_long_repr.maxstring = _long_repr.maxother = _MAX_VALUE
_long_repr.maxlist = _long_repr.maxtuple = _long_repr.maxset = _long_repr.maxdict = _long_repr.maxlong = 60
_short_repr = reprlib.Repr()
_short_repr.maxstring = _short_repr.maxother = 160
_short_repr.maxlist = _short_repr.maxtuple = _short_repr.maxset = _short_repr.maxdict = 12
_MAX_FRAMES, _MAX_VARIABLES = 3, 10


def unwrap(error: BaseException) -> BaseException:
    """Return the project's own error from inside pytest's."""
    while type(error).__name__ in ("CollectError", "ConftestImportFailure") and error.__context__:
        error = error.__context__
    return error


def message_of(error: BaseException) -> str:
    """Return the message, in Python's usual words where a module's own `__getattr__` gives only the name."""
    if _is_bare_name(error):
        return f"module '{error.obj.__name__}' has no attribute '{error}'"  # type: ignore[attr-defined]
    return str(error)


def _is_bare_name(error: BaseException) -> bool:
    is_from_module = isinstance(error, AttributeError) and isinstance(getattr(error, "obj", None), ModuleType)
    return is_from_module and error.args == (getattr(error, "name", None),)


def describe(error: BaseException, root: str) -> dict[str, Any]:
    kind = type(error).__name__
    try:
        message = message_of(error).replace(root + "/", "")[:_MAX_MESSAGE]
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
        if sides and all(name in frame.f_locals for name in sides):
            found["compared"] = compared(*(frame.f_locals[name] for name in sides))
    return found


def variables(error: BaseException, root: str) -> list[tuple[str, int, str]]:
    """Return (file, line, `name = value`) for the variables of the project's innermost frames."""
    frames = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if line]
    ours = [(f, line) for f, line in frames if f.f_code.co_filename.startswith(root + "/")]
    found = []
    for frame, line in [(f, line) for f, line in ours if f.f_code.co_name != "<module>"][-_MAX_FRAMES:]:
        path, shown = os.path.relpath(frame.f_code.co_filename, root), []
        for name, value in list(frame.f_locals.items()):
            has_repr = type(value).__repr__ is not object.__repr__ and not isinstance(value, (ModuleType, type))
            if has_repr and str(name).isidentifier() and not inspect.isroutine(value):
                with suppress(Exception):
                    shown.append(re.sub(r" at 0x[0-9a-f]+", "", f"{name} = {_short_repr.repr(value)}")[:400])
        found += [(path, line, text.replace(root + "/", "")) for text in shown[:_MAX_VARIABLES]]
    return found


def compared(left: Any, right: Any) -> list[str]:
    return [_safe_repr(left), _safe_repr(right)]


def _safe_repr(value: Any) -> str:
    """Return a short repr, or the type's name. `reprlib` fails on any other class called `array` or `deque`."""
    try:
        return _long_repr.repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _frames(error: BaseException, root: str) -> list[tuple[str, int]]:
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if _is_bare_name(error):
        del places[-1]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 1))
    frames = [(os.path.relpath(name, root), line) for name, line in places if line and name.startswith(root + "/")]
    return frames[:10] + frames[10:][-20:]
