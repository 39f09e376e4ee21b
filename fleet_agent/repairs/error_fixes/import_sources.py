"""Find where a name can be imported from."""

import ast
import importlib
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
_USUAL_ALIASES = {"np": "numpy", "pd": "pandas", "plt": "matplotlib.pyplot", "dt": "datetime", "t": "typing"}


def import_statements(
    baseline: Baseline, source: Source, name: str, test: Outcome, modules: Mapping[str, str]
) -> list[str]:
    """Return the import statements that could define this name in the file, likeliest first."""
    found = _imports_in_other_files(baseline, name, modules)
    found += [
        f"from {imports.name_in_style_of(source, module, modules)} import {name}"
        for module in modules_defining(baseline, name, modules)
        if modules[module] != source.path
    ]
    package = imports.module_of(source.path, modules).rpartition(".")[0]
    if package and f"{package}.{name}" in modules:
        found.append(f"from {package} import {name}")
    if name in modules or "" in test.homes or imports.STANDARD.get(name) == f"import {name}":
        found.append(f"import {name}")
    found += [
        f"from {module} import {name}"
        for module in (*_standard_modules_with(name), *installed_modules_with(baseline, test))
        if module not in modules
    ]
    if name in _USUAL_ALIASES:
        found.append(f"import {_USUAL_ALIASES[name]} as {name}")
    return list(dict.fromkeys(found))


def installed_modules_with(baseline: Baseline, test: Outcome) -> list[str]:
    """Return the installed modules that have the missing name, if the project already imports their package."""

    def is_used(module: str) -> bool:
        contents = (baseline.originals[path] for path in baseline.originals if path.endswith(".py"))
        return imports.any_imports(contents, module.partition(".")[0])

    return [module for module in test.homes if module and is_used(module)]


def modules_defining(baseline: Baseline, name: str, modules: Mapping[str, str]) -> list[str]:
    """Return the project's modules that define the name, except tests."""
    paths = [source.path for source in files_mentioning(baseline, name) if ("", name) in members(source)]
    tests = {outcome.file for outcome in (*baseline.suite.passing.values(), *baseline.suite.failing.values())}
    return [module for path in paths if path not in tests and (module := imports.module_of(path, modules))]


def _imports_in_other_files(baseline: Baseline, name: str, modules: Mapping[str, str]) -> list[str]:
    """Return the statements with which other files import the name from a dependency, commonest first."""
    found = []
    for other in files_mentioning(baseline, name):
        for alias in (alias for alias in other.nodes(ast.alias) if name in syntax.defined(alias)):
            statement = syntax.parents(other.tree)[alias]
            if not isinstance(statement, ast.ImportFrom):
                found.append(f"import {ast.unparse(alias)}")
            elif (module := imports.absolute_module(statement, other.path, modules)) not in modules:
                found.append(f"from {module} import {ast.unparse(alias)}")
    return sorted(found, key=found.count, reverse=True)


@cache
def _standard_modules_with(name: str) -> list[str]:
    def offers(module: str) -> bool:
        loaded = importlib.import_module(module)
        return name in getattr(loaded, "__all__", dir(loaded))

    return list(filter(offers, _WELL_KNOWN))
