"""Detect the ways in which Python code silences a linter or a type checker."""

import ast
import re
from collections import Counter
from collections.abc import Iterator

from fleet_agent.core.source import Source, parse
from fleet_agent.languages.directives import by_rule
from fleet_agent.languages.python import syntax

_DIRECTIVE = re.compile(
    r"#\s*(?P<kind>type:\s*ignore|(?:ruff:\s*|flake8:\s*)?noqa|nosec|pyre-\w+|fmt:\s*(?:off|skip)"
    r"|(?:mypy|pyright|pyrefly|pylint|ruff|ty|isort):(?:\s*(?:ignore|disable(?:-next|-error-code)?))?)"
    r'(?: *[\[=:] *"?(?P<rules>[\w, -]+))?',
    re.I,
)
_TYPE_ESCAPES = ("Any", "cast", "no_type_check", "no_type_check_decorator")
# Without type arguments, each of these implies `Any`.
_GENERIC = re.compile(
    r"(?i:list|dict|set|frozenset|tuple|type|deque|defaultdict)|OrderedDict|Counter|Callable|Collection|Awaitable"
    r"|Coroutine|(Mutable)?(Sequence|Mapping|Set)|(Async)?(Iterable|Iterator|Generator)"
)


def silencers(source: Source) -> Counter[str]:
    found: Counter[str] = Counter()
    for match in _DIRECTIVE.finditer(source.text):
        found.update(by_rule(f"`# {' '.join(match['kind'].split())}`", match["rules"]))
    if source.tree:
        found.update(_type_escapes(source.tree))
    return found


def _type_escapes(tree: ast.AST) -> Iterator[str]:
    imported = [alias for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) for alias in node.names]
    names: dict[str | None, str] = {name: name for name in _TYPE_ESCAPES}
    names |= {alias.asname: alias.name for alias in imported if alias.name in _TYPE_ESCAPES}
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name) if name in names:
                yield f"`{names[name]}`"
            case ast.Attribute(value=ast.Name(id="typing" | "typing_extensions" | "t"), attr=name) if name in names:
                yield f"`{name}`"
            case ast.arg(annotation=hint) | ast.AnnAssign(annotation=hint):
                yield from _loose_types(hint)
            case ast.FunctionDef(returns=hint) | ast.AsyncFunctionDef(returns=hint):
                if isinstance(hint, ast.Name) and hint.id == "object":
                    yield "`-> object`"
                yield from _loose_types(hint)
            case ast.Call(func=ast.Name(id="getattr" | "setattr" | "hasattr" as name), args=[_, ast.Constant(), *_]):
                yield f"`{name}` with a fixed name"
            case ast.UnaryOp(op=ast.Not(), operand=operand) if "TYPE_CHECKING" in syntax.mentioned(operand):
                yield "`not TYPE_CHECKING`"


def _loose_types(hint: ast.AST | None) -> Iterator[str]:
    """Yield each generic type without arguments in an annotation, and each `Any` in a quoted one."""
    match hint:
        case ast.Constant(str(text)):
            yield from ("`Any`" for _ in re.findall(r"\bAny\b", text))
            yield from _loose_types(parse(text))
        case ast.Name(id=name) | ast.Attribute(attr=name) if _GENERIC.fullmatch(name):
            yield f"a bare `{name}`"
        case ast.Subscript(value=outer, slice=inner) if not ast.unparse(outer).endswith("Literal"):
            yield from _loose_types(inner)
        case ast.Module() | ast.Expr() | ast.BinOp() | ast.Tuple() | ast.List():
            for part in ast.iter_child_nodes(hint):
                yield from _loose_types(part)


def unannotated(source: Source) -> dict[str, int]:
    """Count the missing annotations of each function and variable. Type checkers skip unannotated code."""
    missing: dict[str, int] = {}
    for owner, node in syntax.statements(source.module):
        if isinstance(node, syntax.Function):
            owner = syntax.qualified(owner, node.name)
            missing[owner] = (node.returns is None) + sum(
                isinstance(part, ast.arg) and not part.annotation and part.arg not in ("self", "cls")
                for part in ast.walk(node.args)
            )
        for part in () if isinstance(node, ast.ClassDef) else ast.walk(node):
            match part:
                case ast.AnnAssign(target=target):
                    missing[syntax.qualified(owner, ast.unparse(target))] = 0
                case ast.Assign(targets=[ast.Name() | ast.Attribute() as target]):
                    missing.setdefault(syntax.qualified(owner, ast.unparse(target)), 1)
    return missing
