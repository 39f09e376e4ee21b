"""Finding replacements for a name that an error reports as unknown: valid names, and modules that define it."""

from __future__ import annotations

import gc
import importlib.util
import inspect
import pkgutil
import re
import sys
import traceback
import types
from contextlib import suppress
from typing import Any

from .describing import message_of

_MAX_NAMES, _MAX_HOMES, _MAX_SUBMODULES = 400, 6, 60
_NOT_FOR_IMPORT = re.compile(r"(^|\.)(_|test|conftest|setup)")


def look_up(error: BaseException, root: str) -> dict[str, list[str]]:
    """Return `names` that are valid in place of the unknown one, and `homes`: the modules that define it."""
    with suppress(Exception):
        return _look_up(error, message_of(error), root)
    return {}


def _look_up(error: BaseException, message: str, root: str) -> dict[str, list[str]]:
    found = re.search(r"([\w.<>]+)\(\) got an unexpected keyword argument", message)
    if found:
        return {"names": _parameters(found[1])}
    found = re.search(r"cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'", message)
    found = found or re.search(r"module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'", message)
    if found:
        names = dir(sys.modules.get(found["module"]))[:_MAX_NAMES]
        return {"names": names, "homes": _homes(found["name"], found["module"].partition(".")[0], root)}
    found = re.search(r"No module named '(\w+)\.[\w.]+'", message)
    wanted = re.search(r"from [\w.]+ import \(?(\w+)", traceback.extract_tb(error.__traceback__)[-1].line or "")
    if found and wanted:
        return {"homes": _homes(wanted[1], found[1], root)}
    if isinstance(error, AttributeError) and hasattr(error, "obj"):
        return {"names": [name for name in dir(error.obj) if not name.startswith("__")][:_MAX_NAMES]}
    found = re.search(r"name '(\w+)' is not defined", message)
    return {"homes": _homes(found[1], "", root)} if found else {}


def _parameters(qualified: str) -> list[str]:
    """Return the keywords of the functions with this name. Before Python 3.10 an error gives only its last part."""
    names: list[str] = []
    gc.unfreeze()  # or what the runner has imported would not be found
    for function in gc.get_objects():
        if isinstance(function, types.FunctionType) and qualified in (function.__qualname__, function.__name__):
            parameters = inspect.signature(function).parameters.values()
            names += [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return [name for name in dict.fromkeys(names) if name not in ("self", "cls")][:_MAX_NAMES]


def _homes(name: str, package: str, root: str) -> list[str]:
    """Return public modules that have the name, the package's own first. The empty string means that it is a module."""
    top: Any = sys.modules.get(package)
    if hasattr(top, "__path__") and not str(top.__file__).startswith(root):
        for _, part, _ in list(pkgutil.iter_modules(top.__path__))[:_MAX_SUBMODULES]:
            if not _NOT_FOR_IMPORT.search(part):
                with suppress(Exception, SystemExit):
                    importlib.import_module(f"{package}.{part}")
    homes = []
    for path, module in list(sys.modules.items()):
        value = getattr(module, "__dict__", {}).get(name)
        family = path.partition(".")[0]
        if value is None or _NOT_FOR_IMPORT.search(path) or isinstance(value, types.ModuleType):
            continue
        origin = str(getattr(value, "__module__", family)).partition(".")[0]
        if family in origin or origin in ("builtins", "None"):  # and not one that has merely imported it
            homes.append(path)
    homes.sort(key=lambda path: (path.partition(".")[0] != package, path.count("."), path))
    is_module = importlib.util.find_spec(name) is not None
    return ([""] if is_module else []) + homes[:_MAX_HOMES]
