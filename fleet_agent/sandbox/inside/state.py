"""Noticing that a run has changed what the project's modules hold, which the next run in that process would see."""

from __future__ import annotations

import gc
import sys
from contextlib import suppress
from operator import is_
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_MAX_OBJECTS = 50_000  # the nearest to the modules
_FIXED = (str, bytes, int, float, type(None), ModuleType, CodeType, BuiltinFunctionType, property)
_NOT_MUTABLE = (tuple, frozenset, FunctionType, MethodType, staticmethod, classmethod)
# Objects of these packages keep only caches and records of their own.
_BOOKKEEPING = {"_pytest", "pluggy", "logging", "functools", "typing", "abc", "_abc", "re", "weakref", "pathlib"}


class State:
    """What can be reached from the project's modules, as it is now."""

    def __init__(self, root: str) -> None:
        self._prefix = root + "/"
        modules = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
        ours = [names for names in modules if str(names.get("__file__")).startswith(self._prefix)]
        self._names = {names.get("__name__") for names in ours}
        self._held: list[tuple[Any, list[Any]]] = []
        self._namespaces = {id(names) for names in ours}
        pending = list(ours)
        seen = set(map(id, pending))
        for holder in pending:  # the list grows during the loop
            parts = self._parts(holder)
            if type(holder) not in _NOT_MUTABLE:
                self._held.append((holder, parts))
            for part in parts if len(pending) < _MAX_OBJECTS else ():
                if id(part) not in seen and self._may_hold_state(part):
                    seen.add(id(part))
                    pending.append(part)

    def has_changed(self) -> bool:
        for holder, before in self._held:
            now = self._parts(holder)
            if len(now) != len(before) or not all(map(is_, now, before)):
                return True
        return False

    def _may_hold_state(self, value: Any) -> bool:
        kind = type(value)
        if kind is FunctionType:
            return bool(value.__code__.co_filename.startswith(self._prefix) or value.__closure__)
        if issubclass(kind, type):
            return vars(value).get("__module__") in self._names
        return not issubclass(kind, _FIXED) and str(kind.__module__).partition(".")[0] not in _BOOKKEEPING

    def _parts(self, holder: Any) -> list[Any]:
        """Return the objects that the holder refers to, without running any of the project's code."""
        kind = type(holder)
        if kind is FunctionType:
            return [holder.__defaults__, holder.__kwdefaults__, holder.__closure__, holder.__dict__]
        if id(holder) in self._namespaces or issubclass(kind, type):
            # Python itself adds special names on first use, and a package's submodules when they are imported.
            pairs = list((holder if kind is dict else vars(holder)).items())
            return [v for name, v in pairs if not str(name).startswith("__") and type(v) is not ModuleType]
        if kind is dict:
            return [*holder, *holder.values()]
        with suppress(Exception):  # Python may keep an object's attributes in no dictionary until it is asked for one
            return [object.__getattribute__(holder, "__dict__"), *gc.get_referents(holder)]
        return gc.get_referents(holder)
