"""Where a name can be imported from."""

import ast
import importlib
import re
from collections.abc import Mapping
from functools import cache

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.outcome import Outcome
from fleet_agent.core.source import Source
from fleet_agent.languages.python import imports, syntax
from fleet_agent.languages.python.references import files_mentioning, members

_WELL_KNOWN = (
    *("collections", "collections.abc", "itertools", "functools", "typing", "pathlib", "datetime", "dataclasses"),
    *("decimal", "fractions", "enum", "contextlib", "copy", "textwrap", "abc", "io", "math", "operator", "heapq"),
    *("bisect", "statistics", "urllib.parse", "os.path", "time", "uuid", "random", "string", "tempfile", "types"),
)
_NICKNAMES = {"np": "numpy", "pd": "pandas", "plt": "matplotlib.pyplot", "dt": "datetime", "t": "typing"}


def import_statements(
    baseline: Baseline, source: Source, name: str, test: Outcome, modules: Mapping[str, str]
) -> list[str]:
    """Return the statements that could give the file this name, likeliest first."""
    found = _as_others_do(baseline, name, modules)
    found += [
        f"from {imports.name_in_style_of(source, home, modules)} import {name}"
        for home in defining(baseline, name, modules)
        if modules[home] != source.path
    ]
    package = imports.module_of(source.path, modules).rpartition(".")[0]
    if package and f"{package}.{name}" in modules:
        found.append(f"from {package} import {name}")
    if name in modules or "" in test.homes or imports.STANDARD.get(name) == f"import {name}":
        found.append(f"import {name}")
    found += [
        f"from {home} import {name}"
        for home in (*_standard_homes(name), *installed_homes(baseline, test))
        if home not in modules
    ]
    if name in _NICKNAMES:
        found.append(f"import {_NICKNAMES[name]} as {name}")
    return list(dict.fromkeys(found))


def installed_homes(baseline: Baseline, test: Outcome) -> list[str]:
    """Return the modules where the running tests found the name, if the project uses their package already."""
    paths = [path for path in baseline.originals if path.endswith(".py")]

    def is_used(module: str) -> bool:
        statement = re.compile(rb"^\s*(from|import) " + re.escape(module.partition(".")[0].encode()) + rb"\b", re.M)
        return any(statement.search(baseline.originals[path]) for path in paths)

    return [home for home in test.homes if home and is_used(home)]


def defining(baseline: Baseline, name: str, modules: Mapping[str, str]) -> list[str]:
    """Return the project's modules that define the name, tests aside."""
    paths = [source.path for source in files_mentioning(baseline, name) if ("", name) in members(source)]
    tests = {outcome.file for outcome in (*baseline.suite.passing.values(), *baseline.suite.failing.values())}
    return [module for path in paths if path not in tests and (module := imports.module_of(path, modules))]


def _as_others_do(baseline: Baseline, name: str, modules: Mapping[str, str]) -> list[str]:
    """Return the statements by which other files import the name from outside the project, commonest first."""
    found = []
    for other in files_mentioning(baseline, name):
        for alias in (alias for alias in other.nodes(ast.alias) if name in syntax.defined(alias)):
            statement = syntax.parents(other.tree)[alias]
            if not isinstance(statement, ast.ImportFrom):
                found.append(f"import {ast.unparse(alias)}")
            elif (home := imports.absolute_module(statement, other.path, modules)) not in modules:
                found.append(f"from {home} import {ast.unparse(alias)}")
    return sorted(found, key=found.count, reverse=True)


@cache
def _standard_homes(name: str) -> list[str]:
    def offers(module: str) -> bool:
        loaded = importlib.import_module(module)
        return name in getattr(loaded, "__all__", dir(loaded))

    return list(filter(offers, _WELL_KNOWN))
