"""Fixes for classes: a missing `super().__init__()` call, or a missing exception class that a test expects."""

import ast
import re
from collections.abc import Iterator

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Edit
from fleet_agent.core.source import Source
from fleet_agent.languages.python import syntax
from fleet_agent.languages.python.references import files_mentioning, members
from fleet_agent.repairs.repair import Repair


def missing_super(baseline: Baseline, owner: str) -> Iterator[Repair]:
    """Yield a `super().__init__(...)` call for each number of leading parameters that the base may take."""
    for source in files_mentioning(baseline, f"class {owner}"):
        found = members(source)
        definition, function = found.get(("", owner)), found.get((owner, "__init__"))
        if not (isinstance(definition, ast.ClassDef) and definition.bases and isinstance(function, ast.FunctionDef)):
            continue
        if "__init__" not in syntax.mentioned(function) and (code := syntax.code_of(function)):
            at, given = source.offset(syntax.first_line(code[0])), [arg.arg for arg in function.args.args[1:]]
            for count in range(len(given) + 1):
                call = f"super().__init__({', '.join(given[:count])})"
                edit = Edit(source.path, at, at, f"{' ' * code[0].col_offset}{call}\n")
                yield Repair(1.5 + 0.5 * count, f"add `{call}`", (edit,))


def new_exception(module: Source, name: str, test: Source) -> Iterator[Repair]:
    """Yield a repair that defines the exception above the module's first function or class."""
    if module.tree and re.search(rf"(raises|assertRaises\w*)\(\s*(\w+\.)*{name}\b", test.text):
        definitions = [node for node in module.tree.body if isinstance(node, syntax.Function | ast.ClassDef)]
        at = module.offset(syntax.first_line(definitions[0])) if definitions else len(module.text)
        text = f"class {name}(Exception):\n    pass\n"
        edit = Edit(module.path, at, at, f"{text}\n\n" if definitions else f"\n\n{text}")
        yield Repair(4.0, f"define the exception `{name}`", (edit,), certain=True)
