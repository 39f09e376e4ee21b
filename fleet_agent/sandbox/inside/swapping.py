"""Putting a function's new code in place of the old, in a process that has already imported it."""

from __future__ import annotations
import __future__ as future

import gc
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple


class CannotSwap(Exception):
    """Only a new process can show what this patch does."""


class Swap(NamedTuple):
    files: dict[str, bytes]  # the patched files, for whatever reads or imports them later
    codes: list[tuple[FunctionType, CodeType]]
    imports: list[tuple[str, dict[str, Any]]]  # a statement, and the globals to run it in

    @property
    def is_only_code(self) -> bool:
        """Whether putting the old code objects back undoes it."""
        return bool(self.codes) and not self.imports

    def apply(self) -> None:
        for statement, names in self.imports:
            exec(statement, names)
        for function, code in self.codes:
            function.__code__ = code


class Swapper:
    """A patch is a list of regions. Each replaces the lines of one function or method, or adds imports."""

    def __init__(self, root: str) -> None:
        self._root = root
        self.functions: dict[str, list[FunctionType]] = {}  # by file
        for function in gc.get_objects():
            if type(function) is FunctionType and function.__code__.co_filename.startswith(root + "/"):
                self.functions.setdefault(function.__code__.co_filename, []).append(function)
        modules = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
        self._globals = {names.get("__file__"): names for names in modules}
        self._lines: dict[str, list[bytes]] = {}
        self._live: dict[tuple[str, int], dict[Any, list[FunctionType]]] = {}

    def original(self, path: str) -> bytes:
        return b"".join(self._read(path))

    def prepare(self, patch: list[dict[str, Any]]) -> Swap:
        """Raises SyntaxError if the new code does not compile, and CannotSwap if it cannot be put in place."""
        files: dict[str, list[bytes]] = {}
        codes, imports = [], []
        for region in sorted(patch, key=lambda region: -region["first"]):
            path, full = region["path"], os.path.join(self._root, region["path"])
            lines = files.setdefault(path, list(self._read(path)))
            lines[region["first"] - 1 : region["last"]] = [region["text"].encode(region["encoding"])]
            if region["first"] > region["last"]:
                imports += [(region["text"], self._globals[full])] if full in self._globals else []
                continue
            new, live = dict(self._compile(region, region["text"])), self._live_functions(region)
            if not live and full in self._globals:
                raise CannotSwap
            for place, functions in live.items():
                if place not in new or new[place].co_freevars != functions[0].__code__.co_freevars:
                    raise CannotSwap
                codes += [(function, new[place]) for function in functions]
        return Swap({path: b"".join(lines) for path, lines in files.items()}, codes, imports)

    def live(self, region: dict[str, Any]) -> list[FunctionType]:
        return [function for functions in self._live_functions(region).values() for function in functions]

    def _read(self, path: str) -> list[bytes]:
        if path not in self._lines:
            with open(os.path.join(self._root, path), "rb") as file:
                self._lines[path] = file.read().splitlines(keepends=True)
        return self._lines[path]

    def _live_functions(self, region: dict[str, Any]) -> dict[Any, list[FunctionType]]:
        """Return the function objects made from the region's old code, closures too, by their place in it."""
        key = (region["path"], region["first"])
        if key not in self._live:
            old = b"".join(self._read(region["path"])[region["first"] - 1 : region["last"]])
            try:
                places = {_identity(code): at for at, code in self._compile(region, old.decode(region["encoding"]))}
            except SyntaxError as error:
                raise CannotSwap from error
            self._live[key] = {}
            for function in self.functions.get(os.path.join(self._root, region["path"]), ()):
                if _identity(function.__code__) in places:
                    self._live[key].setdefault(places[_identity(function.__code__)], []).append(function)
        return self._live[key]

    def _compile(self, region: dict[str, Any], text: str) -> Iterator[tuple[Any, CodeType]]:
        """Compile the function alone, at its own line, and in a class of the right name for `super()` and `__names`."""
        full = os.path.join(self._root, region["path"])
        header = f"class {region['owner']}:\n" if region["owner"] else "if True:\n" if text[:1].isspace() else ""
        source = "\n" * (region["first"] - 1 - header.count("\n")) + header + text
        postponed = self._globals.get(full, {}).get("annotations") is future.annotations
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            code = compile(source, full, "exec", future.annotations.compiler_flag if postponed else 0, True)
        return _nested(code, ())


def _nested(code: CodeType, place: tuple[Any, ...]) -> Iterator[tuple[Any, CodeType]]:
    seen: Counter[str] = Counter()
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            seen[inner.co_name] += 1
            within = (*place, inner.co_name, seen[inner.co_name])
            yield within, inner
            yield from _nested(inner, within)


def _identity(code: CodeType) -> tuple[Any, ...]:
    return code.co_name, code.co_firstlineno, code.co_varnames
