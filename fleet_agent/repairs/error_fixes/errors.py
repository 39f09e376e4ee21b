"""For each kind of error that names what it lacks, the edits that supply it."""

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
from fleet_agent.repairs.error_fixes.import_sources import defining, import_statements, installed_homes
from fleet_agent.repairs.error_fixes.module_or_member import module_or_member_fixes
from fleet_agent.repairs.error_fixes.parameters import missing_self, new_parameter
from fleet_agent.repairs.error_fixes.punctuation import syntax_repairs
from fleet_agent.repairs.error_fixes.similar_names import VERY_NEAR, near_miss, nearest
from fleet_agent.repairs.repair import EditFilter, Repair

_MAX = 4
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

    def drafts(self) -> Iterator[Repair]:
        message = self._test.message
        yield from module_or_member_fixes(self._source, self._test)
        yield from syntax_repairs(self._source)
        yield from missing_self(self._baseline, message)
        if found := _UNDEFINED.search(message):
            yield from self._undefined(found[1])
        elif found := _KEYWORD.search(message):
            called = found[1] if found[2] in (None, "__init__") else found[2]
            yield from self._keyword(called, found[3])
            if self._in_test:
                yield from new_parameter(self._baseline, called, found[3])
        elif module := failures.missing_module(self._test):
            yield from self._module(module)
        elif missing := failures.missing_definition(self._test):
            module, owner, name = missing
            yield from self._moved(module, name) if module else missing_super(self._baseline, owner)
            yield from self._advised(name)
            yield from self._unused_import(name)
            if self._in_test and module in self._modules and not defining(self._baseline, name, self._modules):
                yield from new_exception(self._baseline.source(self._modules[module]), name, self._source)
            yield from self._misspelt_definition(owner, name) if self._in_test else self._misspelt_use(name)

    def _undefined(self, name: str) -> Iterator[Repair]:
        source = self._source
        uses = references.global_uses(source, name)
        statements = import_statements(self._baseline, source, name, self._test, self._modules)
        for rank, statement in enumerate(statements[:_MAX]):
            yield Repair(0.5 + 2.0 * rank, f"add `{statement}`", (imports.add_import(source, statement),), certain=True)
        holder = syntax.function_at(source.module, self._line)
        own = [node for node in uses if holder and node.lineno in syntax.lines_of(holder[1])]
        local = _bound_in(holder[1], own[0].lineno) if holder and own else []
        shared = [*sorted(syntax.defined(source.module)), *dir(builtins)]
        for likeness, other in nearest(name, [*local, *shared]):
            edits = tuple(rename_edit(source, node, name, other) for node in (own if other in local else uses))
            yield near_miss(likeness, name, other, edits)
        if holder and holder[0] and (holder[0], name) in members(source):
            edits = tuple(rename_edit(source, node, name, f"self.{name}") for node in own)
            yield Repair(1.0, f"`{name}` -> `self.{name}`", edits, certain=True)

    def _keyword(self, called: str, keyword: str) -> Iterator[Repair]:
        """Try each keyword that the function takes: here alone, and at each call in the project of the same family."""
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
        for likeness, other in nearest(keyword, [name for name in self._test.names if name not in taken], 0.0, 24):
            cost, how = 3.0 - 3 * likeness, f"keyword `{keyword}` -> `{other}` of {called}"
            edits = self._permitted(rename_edit(user, given, keyword, other) for user, given in everywhere)
            yield Repair(cost, how, edits, certain=True)
            yield Repair(cost + 2.5, how, (rename_edit(source, taken[keyword], keyword, other),), certain=True)

    def _module(self, module: str) -> Iterator[Repair]:
        """Try modules of nearly that name, and those that have what the failing line imports."""
        for likeness, other in nearest(module, [*self._modules, *sorted(sys.stdlib_module_names)], VERY_NEAR):
            edits = references.follow_module_move(self._baseline, module, other, self._modules)
            yield near_miss(likeness, module, other, self._permitted(edits))
        for node in self._source.nodes(ast.ImportFrom):
            if node.lineno == self._line:
                for rank, home in enumerate(self._homes(node.names[0].name)[:_MAX]):
                    edit = rename_edit(self._source, node, module, home)
                    yield Repair(
                        1.0 + 2.0 * rank, f"`{module}` is now `{home}`", (edit,), certain=node.module == module
                    )

    def _moved(self, module: str, name: str) -> Iterator[Repair]:
        """Follow a name to the module that has it now or, if a test asks the package for it, export it."""
        homes = [home for home in self._homes(name) if home != module]
        for rank, home in enumerate(homes[:_MAX]):
            cost = 1.0 + 2.0 * rank
            if not self._in_test:
                edits = references.follow_move(self._baseline, Move(module, name, home, name), self._modules)
                yield Repair(cost, f"`{name}` is now in `{home}`", self._permitted(edits), certain=True)
            elif module in self._modules and home in defining(self._baseline, name, self._modules):
                package = self._baseline.source(self._modules[module])
                statement = f"from {imports.name_in_style_of(package, home, self._modules)} import {name}"
                if any(alias.asname == alias.name for alias in package.nodes(ast.alias)):
                    statement += f" as {name}"
                edit = imports.add_import(package, statement)
                yield Repair(cost, f"export `{name}` from `{module}`", (edit,), certain=True)

    def _unused_import(self, name: str) -> Iterator[Repair]:
        """Drop the import of a name that exists nowhere, and that no file uses."""
        source = self._source
        if self._homes(name) or source.path.endswith("__init__.py"):
            return
        if any(len(re.findall(rf"\b{name}\b", other.text)) != 1 for other in files_mentioning(self._baseline, name)):
            return
        for node in source.nodes(ast.ImportFrom):
            if alias := next((alias for alias in node.names if alias.name == name and not alias.asname), None):
                yield Repair(
                    2.0, f"drop the import of `{name}`", (imports.remove_name(source, node, alias),), certain=True
                )

    def _advised(self, name: str) -> Iterator[Repair]:
        """Write what a library's message advises in place of the name that it has removed."""
        for rank, other in enumerate(dict.fromkeys(_ADVICE.findall(self._test.message))):
            edits = tuple(Edit.replacing(self._source, node, other) for node in self._failing_attributes(name))
            yield Repair(0.2 + 2.5 * rank, f"`{name}` -> `{other}`, as the error advises", edits, certain=True)

    def _misspelt_use(self, name: str) -> Iterator[Repair]:
        source = self._source
        nodes: list[ast.AST] = [*self._failing_attributes(name)]
        if self._test.error == "ImportError":
            aliases = [alias for alias in source.nodes(ast.alias) if alias.name == name]
            nodes = [*aliases, *(references.global_uses(source, name) if not any(a.asname for a in aliases) else ())]
        known = self._test.names or [node.attr for node in source.nodes(ast.Attribute)]
        for likeness, other in nearest(name, known, 0.35, 10):
            yield near_miss(likeness, name, other, tuple(rename_edit(source, node, name, other) for node in nodes))

    def _misspelt_definition(self, owner: str, name: str) -> Iterator[Repair]:
        """Rename a function or a class of nearly the name that a test asks for."""
        for likeness, other in nearest(name, self._test.names, VERY_NEAR):
            for source in files_mentioning(self._baseline, other):
                home = imports.module_of(source.path, self._modules)
                for (holder, defined), node in members(source).items():
                    is_definition = defined == other and isinstance(node, syntax.Function | ast.ClassDef)
                    if is_definition and bool(holder) == bool(owner):
                        move = Move(home, other, home, name, holder)
                        uses = references.follow_move(self._baseline, move, self._modules)
                        yield near_miss(likeness, other, name, (*uses, rename_edit(source, node, other, name)))

    def _homes(self, name: str) -> list[str]:
        """Return the modules that have the name: the project's, and then its dependencies'."""
        own = defining(self._baseline, name, self._modules)
        return list(dict.fromkeys([*own, *installed_homes(self._baseline, self._test)]))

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
