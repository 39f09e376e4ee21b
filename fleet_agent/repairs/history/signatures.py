"""Update calls that were written for a function's old signature."""

import ast

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Edit, smallest_edit
from fleet_agent.core.source import Source
from fleet_agent.languages.python import syntax
from fleet_agent.languages.python.references import files_mentioning
from fleet_agent.repo.change import Change, replacements


class _Signature:
    def __init__(self, function: syntax.Function, is_method: bool) -> None:
        given = function.args
        bound = is_method and "staticmethod" not in {ast.unparse(node) for node in function.decorator_list}
        self.positional = [arg.arg for arg in (*given.posonlyargs, *given.args)][bound:]
        self.names = [*self.positional, *(arg.arg for arg in given.kwonlyargs)]
        required = self.positional[: len(self.positional) - len(given.defaults)]
        self.required = [
            *required,
            *(arg.arg for arg, default in zip(given.kwonlyargs, given.kw_defaults, strict=True) if not default),
        ]
        self.is_variadic = bool(given.vararg or given.kwarg)


def update_calls(
    baseline: Baseline, change: Change, name: str, old: syntax.Function, new: syntax.Function, is_method: bool
) -> list[Edit]:
    """Return edits for the calls of `name` that the user has not changed, and that the new signature breaks."""
    before, after = _Signature(old, is_method), _Signature(new, is_method)
    if vars(before) == vars(after):
        return []
    # A removed parameter in the same position as an added one has been renamed.
    pairs = zip(before.names, after.names, strict=False)
    renamed = {a: b for a, b in pairs if a not in after.names and b not in before.names}
    constants = _replaced_constants(old, new)
    edits = []
    for source in files_mentioning(baseline, name):
        for call in (call for call in source.nodes(ast.Call) if syntax.called_name(call) == name):
            if source.path not in change.old or source.code(call) in change.before(source.path).text:
                edits += _update_call(source, call, before, after, renamed, constants)
    return edits


def _replaced_constants(old: syntax.Function, new: syntax.Function) -> dict[str, str]:
    """Return the constant that each name in the new body has replaced."""
    before, after = ("\n".join(map(ast.unparse, function.body)) for function in (old, new))
    constants = {ast.unparse(node) for node in ast.walk(old) if isinstance(node, ast.Constant)}
    return {after[start:end]: text for start, end, text in replacements(before, after) if text in constants}


def _update_call(
    source: Source,
    call: ast.Call,
    before: _Signature,
    after: _Signature,
    renamed: dict[str, str],
    constants: dict[str, str],
) -> list[Edit]:
    keywords = {keyword.arg or "": source.code(keyword.value) for keyword in call.keywords}
    given = dict(zip(before.positional, map(source.code, call.args), strict=False)) | keywords
    fits = len(call.args) <= len(before.positional) and given.keys() >= set(before.required)
    if not fits or "" in keywords or any(isinstance(arg, ast.Starred) for arg in call.args):
        return []
    if not before.is_variadic and not given.keys() <= set(before.names):  # it calls something else of that name
        return []
    values = {renamed.get(name, name): text for name, text in given.items()}
    values = {name: text for name, text in values.items() if name in after.names or after.is_variadic}
    enclosing = syntax.function_at(source.module, call.lineno)
    in_scope = {*syntax.parameters(enclosing[1]), *syntax.variables(enclosing[1])} if enclosing else set()
    values |= {name: name for name in after.required if name not in values and name in in_scope}
    values |= {name: constants[name] for name in after.required if name not in values and name in constants}
    by_keyword = {renamed.get(name, name) for name in keywords}
    count = next(
        (n for n, name in enumerate(after.positional) if name not in values or name in by_keyword),
        len(after.positional),
    )
    leading = after.positional[:count]
    arguments = [*(values[name] for name in leading), *(f"{k}={v}" for k, v in values.items() if k not in leading)]
    parts = sorted([*call.args, *call.keywords], key=source.start)
    if arguments == list(map(source.code, parts)) or not values.keys() >= set(after.required):
        return []
    if len(arguments) == len(parts):
        pairs = zip(parts, arguments, strict=True)
        return [
            smallest_edit(source.path, source.code(p), text, source.start(p))
            for p, text in pairs
            if source.code(p) != text
        ]
    start, end = source.end(call.func), source.end(call)
    return [smallest_edit(source.path, source.text[start:end], f"({', '.join(arguments)})", start)]
