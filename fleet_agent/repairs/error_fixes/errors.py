"""For each kind of error that names what it lacks, the edits that supply it."""

import ast
import builtins
import re
import sys
from collections.abc import Iterator, Mapping

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Edit
from fleet_agent.core.outcome import Outcome
from fleet_agent.diagnosis import failures
from fleet_agent.languages.python import imports, references, syntax
from fleet_agent.languages.python.references import Move, members, mentioning, renaming
from fleet_agent.repairs.drafts import Draft, Permits
from fleet_agent.repairs.error_fixes.classes import missing_super, new_exception
from fleet_agent.repairs.error_fixes.import_sources import defining, import_statements, installed_homes
from fleet_agent.repairs.error_fixes.module_or_member import module_or_member_fixes
from fleet_agent.repairs.error_fixes.parameters import missing_self, new_parameter
from fleet_agent.repairs.error_fixes.punctuation import syntax_repairs
from fleet_agent.repairs.error_fixes.similar_names import VERY_NEAR, likeness_of, near_miss, nearest

_MAX = 4
_UNDEFINED = re.compile(r"name '(\w+)' is not defined")
_ADVICE = re.compile(r"\b[Uu]se (?:the \w+ )?`+([\w.]+)`")
_KEYWORD = re.compile(r"(\w+)(?:\.(\w+))?\(\) got an unexpected keyword argument '(\w+)'")


class ErrorFixer:
    """Proposes fixes for the error of one failing test."""

    def __init__(self, baseline: Baseline, test: Outcome, modules: Mapping[str, str], permits: Permits) -> None:
        self._baseline, self._test, self._modules, self._permits = baseline, test, modules, permits
        path, self._line = test.frames[-1]
        self._source = baseline.source(path)
        self._nodes = list(ast.walk(self._source.tree)) if self._source.tree else []
        self._in_test = not permits(baseline, Edit(path, at := self._source.offset(self._line + 1) - 1, at, ""))

    def drafts(self) -> Iterator[Draft]:
        message = self._test.message
        yield from module_or_member_fixes(self._source, self._test)
        yield from syntax_repairs(self._source)
        yield from missing_self(self._baseline, message)
        if found := _UNDEFINED.search(message):
            yield from self._undefined(found[1])
        elif found := _KEYWORD.search(message):
            called = found[1] if found[2] in (None, "__init__") else found[2]
            yield from self._keyword(called, found[3])
            yield from new_parameter(self._baseline, called, found[3]) if self._in_test else ()
        elif module := failures.missing_module(self._test):
            yield from self._module(module)
        elif missing := failures.missing_definition(self._test):
            module, owner, name = missing
            yield from self._moved(module, name) if module else missing_super(self._baseline, owner)
            yield from self._advised(name)
            yield from self._unused_import(name)
            if self._in_test and module in self._modules and not defining(self._baseline, name, self._modules):
                yield from new_exception(self._baseline.source(self._modules[module]), name, self._source)
            yield from self._misspelt_definition(module, owner, name) if self._in_test else self._misspelt_use(name)

    def _undefined(self, name: str) -> Iterator[Draft]:
        source = self._source
        uses = list(references.global_uses(source, name))
        statements = import_statements(self._baseline, source, name, self._test, self._modules)
        for rank, statement in enumerate(statements[:_MAX]):
            yield Draft(0.5 + 2.0 * rank, f"add `{statement}`", (imports.add_import(source, statement),), certain=True)
        holder = syntax.function_at(source.tree, self._line) if source.tree else None
        own = [node for node in uses if holder and node.lineno in syntax.lines_of(holder[1])]
        local = _bound_in(holder[1], own[0].lineno) if holder and own else []
        shared = [*sorted(syntax.defined(source.tree) if source.tree else ()), *dir(builtins)]
        for likeness, other in nearest(name, [*local, *shared]):
            edits = tuple(renaming(source, node, name, other) for node in (own if other in local else uses))
            yield near_miss(likeness, name, other, edits)
        # What is defined and never used may be what has replaced what is used and never defined.
        for other in sorted(syntax.unread(holder[1])) if holder else ():
            yield Draft(3.0, f"`{name}` -> `{other}`", tuple(renaming(source, node, name, other) for node in own))
        is_called = f"{name}(" in source.text
        for (owner, other), node in members(source).items():
            alike = not owner and isinstance(node, syntax.Function | ast.ClassDef) == is_called
            if alike and len(re.findall(rf"\b{other}\b", source.text)) == 1:
                edits = tuple(renaming(source, use, name, other) for use in uses)
                yield Draft(6.0 - 4 * likeness_of(name, other), f"`{name}` -> `{other}`", edits)
        if holder and holder[0] and (holder[0], name) in members(source):
            edits = tuple(renaming(source, node, name, f"self.{name}") for node in own)
            yield Draft(1.0, f"`{name}` -> `self.{name}`", edits, certain=True)

    def _keyword(self, called: str, keyword: str) -> Iterator[Draft]:
        """Try each keyword that the function takes: here alone, and at each call in the project of the same family."""
        calls = [
            node
            for node in self._nodes
            if isinstance(node, ast.Call) and node.lineno <= self._line <= (node.end_lineno or 0)
        ]
        call = next((call for call in calls if keyword in {given.arg for given in call.keywords}), None)
        if call is None:
            return
        family = self._source.code(call.func).rpartition(".")[0] or self._source.code(call.func)
        family = family if family in syntax.defined(self._source.tree) else self._source.code(call.func)  # type: ignore[arg-type]
        places = [
            (source, given)
            for source in mentioning(self._baseline, keyword)
            for node in (ast.walk(source.tree) if source.tree else ())
            if isinstance(node, ast.Call) and f"{source.code(node.func)}.".startswith(f"{family}.")
            for given in node.keywords
            if given.arg == keyword
        ]
        taken = {given.arg for given in call.keywords}
        for likeness, other in nearest(keyword, [name for name in self._test.names if name not in taken], 0.0, 24):
            cost, how = 3.0 - 3 * likeness, f"keyword `{keyword}` -> `{other}` of {called}"
            every = [renaming(source, given, keyword, other) for source, given in places]
            yield Draft(cost, how, tuple(edit for edit in every if self._permits(self._baseline, edit)), certain=True)
            here = tuple(
                renaming(self._source, given, keyword, other) for given in call.keywords if given.arg == keyword
            )
            yield Draft(cost + 2.5, how, here, certain=True)

    def _module(self, module: str) -> Iterator[Draft]:
        for likeness, other in nearest(module, [*self._modules, *sorted(sys.stdlib_module_names)], VERY_NEAR):
            edits = references.following_module(self._baseline, module, other, self._modules)
            yield near_miss(likeness, module, other, tuple(e for e in edits if self._permits(self._baseline, e)))
        for node in self._nodes:
            if isinstance(node, ast.ImportFrom) and node.lineno == self._line:
                homes = [
                    *defining(self._baseline, node.names[0].name, self._modules),
                    *installed_homes(self._baseline, self._test),
                ]
                for rank, home in enumerate(homes[:_MAX]):
                    edit = renaming(self._source, node, module, home)
                    yield Draft(1.0 + 2.0 * rank, f"`{module}` is now `{home}`", (edit,), certain=node.module == module)

    def _moved(self, module: str, name: str) -> Iterator[Draft]:
        """The name is in another module: follow it there or, if a test asks the package for it, export it."""
        own = defining(self._baseline, name, self._modules)
        homes = [home for home in dict.fromkeys([*own, *installed_homes(self._baseline, self._test)]) if home != module]
        for rank, home in enumerate(homes[:_MAX]):
            cost = 1.0 + 2.0 * rank
            edits = references.following(self._baseline, Move(module, name, home, name), self._modules)
            if not self._in_test:
                allowed = tuple(edit for edit in edits if self._permits(self._baseline, edit))
                yield Draft(cost, f"`{name}` is now in `{home}`", allowed, certain=True)
            elif module in self._modules and home in own:
                source = self._baseline.source(self._modules[module])
                again = any(
                    alias.asname == alias.name for node in imports.from_statements(source) for alias in node.names
                )
                statement = f"from {imports.spelled_for(source, home, self._modules)} import {name}"
                statement += f" as {name}" if again else ""
                yield Draft(
                    cost, f"export `{name}` from `{module}`", (imports.add_import(source, statement),), certain=True
                )

    def _unused_import(self, name: str) -> Iterator[Draft]:
        """A name that exists nowhere, and that no file uses, need not be imported."""
        source = self._source
        if defining(self._baseline, name, self._modules) or installed_homes(self._baseline, self._test):
            return
        counts = (len(re.findall(rf"\b{name}\b", other.text)) for other in mentioning(self._baseline, name))
        is_unused = all(count == 1 for count in counts) and not source.path.endswith("__init__.py")
        for node in imports.from_statements(source) if is_unused else ():
            if alias := next((alias for alias in node.names if alias.name == name and not alias.asname), None):
                yield Draft(2.0, f"drop the import of `{name}`", (imports.without(source, node, alias),), certain=True)

    def _advised(self, name: str) -> Iterator[Draft]:
        """A library's message may say what to write in place of the name that it has removed."""
        source = self._source
        attributes = [node for node in self._nodes if isinstance(node, ast.Attribute) and node.attr == name]
        here = [source.code(node) for node in attributes if node.lineno == self._line]
        nodes = [node for node in attributes if source.code(node) in here[:1]]
        for rank, other in enumerate(dict.fromkeys(_ADVICE.findall(self._test.message))):
            edits = tuple(Edit(source.path, source.start(node), source.end(node), other) for node in nodes)
            yield Draft(0.2 + 2.5 * rank, f"`{name}` -> `{other}`, as the error advises", edits, certain=True)

    def _misspelt_use(self, name: str) -> Iterator[Draft]:
        source = self._source
        attributes = [node for node in self._nodes if isinstance(node, ast.Attribute) and node.attr == name]
        here = {source.code(node.value) for node in attributes if node.lineno <= self._line <= (node.end_lineno or 0)}
        nodes: list[ast.AST] = [node for node in attributes if source.code(node.value) in here]
        if self._test.error == "ImportError":
            aliases = [node for node in self._nodes if isinstance(node, ast.alias) and node.name == name]
            nodes = [*aliases, *(references.global_uses(source, name) if not any(a.asname for a in aliases) else ())]
        known = self._test.names or [node.attr for node in self._nodes if isinstance(node, ast.Attribute)]
        for likeness, other in nearest(name, known, 0.35, 10):
            yield near_miss(likeness, name, other, tuple(renaming(source, node, name, other) for node in nodes))

    def _misspelt_definition(self, module: str, owner: str, name: str) -> Iterator[Draft]:
        """A test asks for a name, and the project has nearly that name, which no test uses."""
        for likeness, other in nearest(name, self._test.names, VERY_NEAR):
            for source in mentioning(self._baseline, other):
                for (holder, defined), node in members(source).items():
                    if (
                        defined == other
                        and bool(holder) == bool(owner)
                        and isinstance(node, syntax.Function | ast.ClassDef)
                    ):
                        home = imports.module_of(source.path, self._modules)
                        uses = references.following(
                            self._baseline, Move(home, other, home, name, holder), self._modules
                        )
                        yield near_miss(likeness, other, name, (*uses, renaming(source, node, other, name)))


def _bound_in(function: syntax.Function, line: int) -> list[str]:
    """Return the names that the function has bound by that line."""
    nodes = list(ast.walk(function))
    inner = [node.name for node in nodes[1:] if isinstance(node, syntax.Function | ast.ClassDef)]
    stored = [n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store) and n.lineno <= line + 3]
    return [*(node.arg for node in nodes if isinstance(node, ast.arg)), *(node.id for node in stored), *inner]
