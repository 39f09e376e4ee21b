"""Fixes for errors that name what is missing: NameError, ImportError, AttributeError and unexpected keywords."""

import ast
import builtins
import re
import sys
from collections.abc import Iterable, Iterator, Mapping

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Edit
from fleet_agent.core.outcome import Outcome
from fleet_agent.diagnosis import failures
from fleet_agent.languages.python import imports, references, syntax
from fleet_agent.languages.python.references import Move, files_mentioning, members, rename_edit
from fleet_agent.repairs.error_fixes.classes import missing_super, new_exception
from fleet_agent.repairs.error_fixes.import_sources import import_statements, installed_modules_with, modules_defining
from fleet_agent.repairs.error_fixes.module_or_member import module_or_member_fixes
from fleet_agent.repairs.error_fixes.parameters import missing_self, new_parameter
from fleet_agent.repairs.error_fixes.punctuation import syntax_repairs
from fleet_agent.repairs.error_fixes.similar_names import VERY_NEAR, similar_names, typo_repair
from fleet_agent.repairs.repair import EditFilter, Repair

_MAX_OPTIONS = 4
_UNDEFINED = re.compile(r"name '(\w+)' is not defined")
_ADVICE = re.compile(r"\b[Uu]se (?:the \w+ )?`+([\w.]+)`")
_KEYWORD = re.compile(r"(\w+)(?:\.(\w+))?\(\) got an unexpected keyword argument '(\w+)'")


class ErrorFixer:
    """Proposes fixes for the error of one failing test."""

    def __init__(self, baseline: Baseline, test: Outcome, modules: Mapping[str, str], permits: EditFilter) -> None:
        self._baseline, self._test, self._modules, self._permits = baseline, test, modules, permits
        path, self._line = test.frames[-1]
        self._source = baseline.source(path)
        end_of_line = self._source.offset(self._line + 1) - 1
        self._in_test = not permits(baseline, Edit.inserting(self._source, end_of_line, ""))

    def repairs(self) -> Iterator[Repair]:
        message = self._test.message
        yield from module_or_member_fixes(self._source, self._test)
        yield from syntax_repairs(self._source)
        yield from missing_self(self._baseline, message)
        if found := _UNDEFINED.search(message):
            yield from self._fix_undefined_name(found[1])
        elif found := _KEYWORD.search(message):
            called = found[1] if found[2] in (None, "__init__") else found[2]
            yield from self._fix_keyword(called, found[3])
            if self._in_test:
                yield from new_parameter(self._baseline, called, found[3])
        elif module := failures.missing_module(self._test):
            yield from self._fix_missing_module(module)
        elif missing := failures.missing_definition(self._test):
            module, owner, name = missing
            if module:
                yield from self._fix_moved_name(module, name)
            else:
                yield from missing_super(self._baseline, owner)
            yield from self._follow_advice(name)
            yield from self._drop_unused_import(name)
            if self._in_test and module in self._modules and not modules_defining(self._baseline, name, self._modules):
                yield from new_exception(self._baseline.source(self._modules[module]), name, self._source)
            if self._in_test:
                yield from self._fix_misspelt_definition(owner, name)
            else:
                yield from self._fix_misspelt_use(name)

    def _fix_undefined_name(self, name: str) -> Iterator[Repair]:
        source = self._source
        uses = references.global_uses(source, name)
        statements = import_statements(self._baseline, source, name, self._test, self._modules)
        for rank, statement in enumerate(statements[:_MAX_OPTIONS]):
            yield Repair(0.5 + 2.0 * rank, f"add `{statement}`", (imports.add_import(source, statement),), certain=True)
        enclosing = syntax.function_at(source.module, self._line)
        local_uses = [node for node in uses if enclosing and node.lineno in syntax.lines_of(enclosing[1])]
        local = _bound_in(enclosing[1], local_uses[0].lineno) if enclosing and local_uses else []
        shared = [*sorted(syntax.defined(source.module)), *dir(builtins)]
        for similarity, other in similar_names(name, [*local, *shared]):
            edits = tuple(rename_edit(source, node, name, other) for node in (local_uses if other in local else uses))
            yield typo_repair(similarity, name, other, edits)
        if enclosing and enclosing[0] and (enclosing[0], name) in members(source):
            edits = tuple(rename_edit(source, node, name, f"self.{name}") for node in local_uses)
            yield Repair(1.0, f"`{name}` -> `self.{name}`", edits, certain=True)

    def _fix_keyword(self, called: str, keyword: str) -> Iterator[Repair]:
        """Try each keyword that the function accepts: in this call alone, and in all similar calls."""
        source = self._source
        calls = filter(self._is_on_the_line, source.nodes(ast.Call))
        call = next((call for call in calls if keyword in {given.arg for given in call.keywords}), None)
        if call is None:
            return
        family = source.code(call.func).rpartition(".")[0]  # such as `fields`, for `fields.Int`
        if family not in syntax.defined(source.module):
            family = source.code(call.func)
        everywhere = [
            (user, given)
            for user in files_mentioning(self._baseline, keyword)
            for node in user.nodes(ast.Call)
            if f"{user.code(node.func)}.".startswith(f"{family}.")
            for given in node.keywords
            if given.arg == keyword
        ]
        taken = {given.arg: given for given in call.keywords}
        unused = [name for name in self._test.names if name not in taken]
        for similarity, other in similar_names(keyword, unused, min_similarity=0.0, limit=24):
            cost, how = 3.0 - 3 * similarity, f"keyword `{keyword}` -> `{other}` of {called}"
            edits = self._permitted(rename_edit(user, given, keyword, other) for user, given in everywhere)
            yield Repair(cost, how, edits, certain=True)
            yield Repair(cost + 2.5, how, (rename_edit(source, taken[keyword], keyword, other),), certain=True)

    def _fix_missing_module(self, module: str) -> Iterator[Repair]:
        """Try modules with a similar name, and those that define what the failing line imports."""
        for similarity, other in similar_names(module, [*self._modules, *sorted(sys.stdlib_module_names)], VERY_NEAR):
            edits = references.follow_module_move(self._baseline, module, other, self._modules)
            yield typo_repair(similarity, module, other, self._permitted(edits))
        for node in self._source.nodes(ast.ImportFrom):
            if node.lineno == self._line:
                for rank, new_module in enumerate(self._modules_defining(node.names[0].name)[:_MAX_OPTIONS]):
                    edit = rename_edit(self._source, node, module, new_module)
                    how = f"`{module}` is now `{new_module}`"
                    yield Repair(1.0 + 2.0 * rank, how, (edit,), certain=node.module == module)

    def _fix_moved_name(self, module: str, name: str) -> Iterator[Repair]:
        """Import the name from its new module or, if a test imports it from the package, export it there."""
        modules = [new_module for new_module in self._modules_defining(name) if new_module != module]
        for rank, new_module in enumerate(modules[:_MAX_OPTIONS]):
            cost = 1.0 + 2.0 * rank
            if not self._in_test:
                edits = references.follow_move(self._baseline, Move(module, name, new_module, name), self._modules)
                yield Repair(cost, f"`{name}` is now in `{new_module}`", self._permitted(edits), certain=True)
            elif module in self._modules and new_module in modules_defining(self._baseline, name, self._modules):
                package = self._baseline.source(self._modules[module])
                statement = f"from {imports.name_in_style_of(package, new_module, self._modules)} import {name}"
                if any(alias.asname == alias.name for alias in package.nodes(ast.alias)):
                    statement += f" as {name}"
                edit = imports.add_import(package, statement)
                yield Repair(cost, f"export `{name}` from `{module}`", (edit,), certain=True)

    def _drop_unused_import(self, name: str) -> Iterator[Repair]:
        """Drop the import of a name that exists nowhere, and that no file uses."""
        source = self._source
        if self._modules_defining(name) or source.path.endswith("__init__.py"):
            return
        if any(len(re.findall(rf"\b{name}\b", other.text)) != 1 for other in files_mentioning(self._baseline, name)):
            return
        for node in source.nodes(ast.ImportFrom):
            if alias := next((alias for alias in node.names if alias.name == name and not alias.asname), None):
                edit = imports.remove_name(source, node, alias)
                yield Repair(2.0, f"drop the import of `{name}`", (edit,), certain=True)

    def _follow_advice(self, name: str) -> Iterator[Repair]:
        """Replace a removed name with the one that the library's error message suggests."""
        for rank, other in enumerate(dict.fromkeys(_ADVICE.findall(self._test.message))):
            edits = tuple(Edit.replacing(self._source, node, other) for node in self._failing_attributes(name))
            yield Repair(0.2 + 2.5 * rank, f"`{name}` -> `{other}`, as the error advises", edits, certain=True)

    def _fix_misspelt_use(self, name: str) -> Iterator[Repair]:
        source = self._source
        nodes: list[ast.AST] = [*self._failing_attributes(name)]
        if self._test.error == "ImportError":
            aliases = [alias for alias in source.nodes(ast.alias) if alias.name == name]
            nodes = [*aliases, *(references.global_uses(source, name) if not any(a.asname for a in aliases) else ())]
        known = self._test.names or [node.attr for node in source.nodes(ast.Attribute)]
        for similarity, other in similar_names(name, known, 0.35, 10):
            yield typo_repair(similarity, name, other, tuple(rename_edit(source, node, name, other) for node in nodes))

    def _fix_misspelt_definition(self, owner: str, name: str) -> Iterator[Repair]:
        """Rename a function or a class whose name is close to the one that a test uses."""
        for similarity, other in similar_names(name, self._test.names, VERY_NEAR):
            for source in files_mentioning(self._baseline, other):
                module = imports.module_of(source.path, self._modules)
                for (member_of, defined), node in members(source).items():
                    is_definition = defined == other and isinstance(node, syntax.Function | ast.ClassDef)
                    if is_definition and bool(member_of) == bool(owner):
                        move = Move(module, other, module, name, member_of)
                        uses = references.follow_move(self._baseline, move, self._modules)
                        yield typo_repair(similarity, other, name, (*uses, rename_edit(source, node, other, name)))

    def _modules_defining(self, name: str) -> list[str]:
        """Return the modules that have the name: the project's, and then its dependencies'."""
        own = modules_defining(self._baseline, name, self._modules)
        return list(dict.fromkeys([*own, *installed_modules_with(self._baseline, self._test)]))

    def _failing_attributes(self, name: str) -> list[ast.Attribute]:
        """Return the uses of the attribute on the failing line, and those elsewhere that are written the same."""
        uses = [node for node in self._source.nodes(ast.Attribute) if node.attr == name]
        failing = {self._source.code(node) for node in uses if self._is_on_the_line(node)}
        return [node for node in uses if self._source.code(node) in failing]

    def _is_on_the_line(self, node: ast.expr) -> bool:
        return node.lineno <= self._line <= (node.end_lineno or 0)

    def _permitted(self, edits: Iterable[Edit]) -> tuple[Edit, ...]:
        return tuple(edit for edit in edits if self._permits(self._baseline, edit))


def _bound_in(function: syntax.Function, line: int) -> list[str]:
    """Return the names that the function has bound by that line."""
    nodes = list(ast.walk(function))
    inner = [node.name for node in nodes[1:] if isinstance(node, syntax.Function | ast.ClassDef)]
    stored = [n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store) and n.lineno <= line + 3]
    return [*(node.arg for node in nodes if isinstance(node, ast.arg)), *(node.id for node in stored), *inner]
