"""Templates that wrap a value in a call, take it out of one, or change a call's arguments."""

import ast
import math
from collections import Counter
from collections.abc import Iterator

from fleet_agent.languages.python import syntax
from fleet_agent.repairs.repair import Repair
from fleet_agent.repairs.templates.site import TemplateSite

_NUMBERS, _TEXTS, _SEQUENCES = {"int", "float"}, {"str", "bytes"}, {"list", "tuple", "set", "dict", "generator"}
# (form, cost, the types that it suits). A value of unknown type suits any.
_FORMS: list[tuple[str, float, set[str]]] = [
    *((f"{name}({{}})", 5.0, _SEQUENCES) for name in ("list", "tuple", "sorted", "set")),
    *((f"{name}({{}})", 5.5, set()) for name in ("str", "int", "float", "repr")),
    ("abs({})", 5.0, _NUMBERS),
    ("round({})", 6.0, _NUMBERS),
    ("max(0, {})", 5.5, _NUMBERS),
    ("len({})", 6.0, _SEQUENCES | _TEXTS),
    ("dict({})", 5.5, {"dict"}),
    ("list(dict.fromkeys({}))", 7.0, {"list", "tuple"}),
    ("[{}]", 6.5, set()),
    ("({},)", 6.5, set()),
    *((f"{{}}.{name}()", 5.0, _TEXTS) for name in ("strip", "lower")),
    *((f"{{}}.{name}()", 6.0, _TEXTS) for name in ("rstrip", "lstrip", "upper", "encode", "decode")),
    *((f"{{}}.{name}()", 6.0, {"dict"}) for name in ("items", "values")),
    ("{}.copy()", 5.0, {"list", "dict", "set"}),
    *((f"{{}}[{part}]", 6.0, {"list", "tuple", *_TEXTS}) for part in (":-1", "1:", "::-1", "0", "-1")),
    ("-{}", 6.5, _NUMBERS),
    *((f"({{}} or {empty})", 5.0, {"NoneType"}) for empty in ("[]", "{{}}", '""', "0")),
]
_MAX_WRAPPERS = 14
_FALLBACKS = ((3.0, ""), (4.0, ", 0"), (4.0, ", []"), (4.0, ', ""'), (4.5, ", {}"))


def wrapping(site: TemplateSite) -> Iterator[Repair]:
    project_functions = _wrappers(site)
    wrapped = {(ast.unparse(call.func), ast.unparse(call.args[0])) for call in site.module_calls if call.args}
    for node in filter(lambda node: _is_wrappable(site, node), site.expressions):
        text, parent = site.code(node), site.parents.get(node)
        types = site.types(text)
        unknown_type_cost = 0.0 if types else 0.7
        for form, cost, suited in _FORMS:
            if not suited or not types or suited & types:
                is_enclosed = "({}" in form or "{})" in form or form == "[{}]"
                new = form.format(text if is_enclosed else site.atom(node))
                if " or " in form and isinstance(parent, ast.Call | ast.Assign | ast.Return | ast.For | ast.keyword):
                    new = new[1:-1]  # it needs no parentheses there
                yield site.replacing(node, new, cost + (unknown_type_cost if suited else 0.0), "wrap")
        for function, cost in project_functions.items():
            is_argument = isinstance(parent, ast.Call) and site.code(parent.func) == function
            if is_argument or text.startswith(f"{function}("):
                continue
            if (function, text) in wrapped:
                cost -= 1.5 if function in site.used else 3.5
            yield site.replacing(node, f"{function}({text})", cost, "wrap")
        if isinstance(parent, ast.Return):
            yield site.replacing(node, f"bool({text})", 6.0, "wrap")


def unwrapping(site: TemplateSite) -> Iterator[Repair]:
    for node in site.expressions:
        if isinstance(node, ast.Call):
            if node.args and not isinstance(node.args[0], ast.Starred | ast.GeneratorExp):
                yield site.replacing(node, site.atom(node.args[0]), 4.5 + len(node.args[1:]), "unwrap")
            if isinstance(node.func, ast.Attribute):
                yield site.replacing(node, site.atom(node.func.value), 5.0, "unwrap")
            if len(node.args) == 1 and not node.keywords and isinstance(node.func, ast.Name):
                for function, cost in _wrappers(site).items():
                    yield site.replacing(node.func, function, cost + 1.5, "function")
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
            yield site.replacing(node, site.code(node.value), 5.5, "unwrap")


def arguments(site: TemplateSite) -> Iterator[Repair]:
    for call in (node for node in site.expressions if isinstance(node, ast.Call)):
        parts = sorted([*call.args, *call.keywords], key=site.source.start)
        texts = list(map(site.code, parts))
        callee, in_scope = site.code(call.func), site.variables(call)
        for index in range(len(parts) if len(parts) > 1 or call.keywords else 0):
            others = ", ".join(texts[:index] + texts[index + 1 :])
            yield site.replacing(call, f"{callee}({others})", 5.5, "drop an argument")
        given = {keyword.arg for keyword in call.keywords}
        additions = [
            (f"{name}={value}", cost) for name, value, cost in _keywords(site, call, in_scope) if name not in given
        ]
        if not call.keywords:
            additions += [
                (name, 7.0 - 3.0 * (name in site.unread)) for name in in_scope[:12] if name not in (*texts, "self")
            ]
            additions += [(site.literal(value), 6.5) for value in ("", 0, 1, None)]
        function = site.function_of(call)
        rest = function.args.kwarg.arg if function and function.args.kwarg else ""
        if rest and None not in given:
            additions.append((f"**{rest}", 2.5 if rest in site.unread else 6.0))
        for text, cost in additions:
            yield site.replacing(call, _with_argument(site, call, texts, text), cost, "add an argument")


def lookups(site: TemplateSite) -> Iterator[Repair]:
    """Give a default value to a look-up that raised KeyError."""
    raised = {line for kind, path, line in site.hints.errors if (kind, path) == ("KeyError", site.path)}
    for node in site.expressions:
        if not (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load)):
            continue
        statement = next((outer for outer in site.ancestors(node) if isinstance(outer, ast.stmt)), None)
        if statement and raised.intersection(syntax.lines_of(statement)):
            for cost, default in _FALLBACKS:
                text = f"{site.atom(node.value)}.get({site.code(node.slice)}{default})"
                yield site.replacing(node, text, cost, "fallback")


def _is_wrappable(site: TemplateSite, node: ast.expr) -> bool:
    parent = site.parents.get(node)
    is_value = isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call | ast.BinOp | ast.ListComp)
    is_shared = isinstance(node, ast.Name) and (
        node.id not in site.variables(node) or (isinstance(parent, ast.Attribute) and node.id == "self")
    )
    is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
    is_used = not site.is_called(node) and not isinstance(parent, ast.Expr | ast.Raise)
    return is_value and is_read and is_used and not is_shared


def _wrappers(site: TemplateSite) -> dict[str, float]:
    """Return the one-argument functions that the module calls, with costs. Those used here are cheaper."""
    plain = [call for call in site.module_calls if len(call.args) == 1 and not call.keywords]
    costs = {}
    for name, count in Counter(ast.unparse(call.func) for call in plain).items():
        if name.startswith("self."):
            is_visible = (site.owner, name.removeprefix("self.")) in site.members or name in site.used
        else:
            is_visible = name.partition(".")[0] in site.globals
        if is_visible and name.replace(".", "_").isidentifier() and not name.endswith(("Error", "Exception")):
            costs[name] = 8.0 - 4.0 * (name in site.used) - 0.4 * math.log(count)
    return dict(sorted(costs.items(), key=lambda item: item[1])[:_MAX_WRAPPERS])


def _keywords(site: TemplateSite, call: ast.Call, in_scope: list[str]) -> Iterator[tuple[str, str, float]]:
    """Yield keywords that the callee takes, or that other calls of it give, each with a value and a cost."""
    name = ast.unparse(call.func).rpartition(".")[2]
    wanted = {(name, "__init__")} | {(owner, name) for owner, _ in site.members}
    defined = [node for key, node in site.members.items() if key in wanted and isinstance(node, syntax.Function)]
    parameters = [p for node in defined[:2] for p in syntax.parameters(node) if p not in ("self", "cls")]
    keywords = parameters[len(call.args) :]
    if name in ("sorted", "sort", "min", "max"):
        keywords += ["key", "reverse"]
    for keyword in dict.fromkeys(keywords):
        for value in (keyword, f"self.{keyword}", f"self._{keyword}"):
            if value in in_scope or value in site.seen:
                yield keyword, value, 3.5 - 2.0 * (value in site.unread)
        yield from ((keyword, value, 6.0) for value in ("True", "False"))
    for other in site.module_calls:
        if ast.unparse(other.func) == ast.unparse(call.func):
            yield from ((given.arg, ast.unparse(given.value), 5.0) for given in other.keywords if given.arg)
    yield from ((name, name, 4.5) for name in in_scope if name in site.unread)


def _with_argument(site: TemplateSite, call: ast.Call, texts: list[str], argument: str) -> str:
    """Return the call with one more argument, keeping its formatting."""
    parts, source = [*call.args, *call.keywords], site.source
    if not parts or any(isinstance(part, ast.GeneratorExp) for part in parts):
        return f"{site.code(call.func)}({', '.join([*texts, argument])})"
    end = max(map(source.end, parts))
    rest = source.text[end : source.end(call)]
    end += len(rest) - len(rest.lstrip(")")) - (rest.strip(")") == "")  # past the last argument's own brackets
    return f"{source.text[source.start(call) : end]}, {argument}{source.text[end : source.end(call)]}"
