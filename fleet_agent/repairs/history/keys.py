"""Update the look-ups in a dictionary whose keys have changed."""

import ast
from collections.abc import Iterator

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Edit
from fleet_agent.languages.python import syntax
from fleet_agent.languages.python.references import files_mentioning


def update_lookups(baseline: Baseline, name: str, old: ast.stmt, new: ast.stmt) -> Iterator[Edit]:
    """Yield edits for keys that were renamed or became a record's fields, in statements that mention `name`."""
    renamed, fields = _renamed_keys(old, new), _new_fields(old, new)
    if not renamed and not fields:
        return
    for source in files_mentioning(baseline, name):
        for _, statement in syntax.statements(source.module):
            if isinstance(statement, ast.ClassDef) or name not in syntax.mentioned(statement):
                continue
            for key, word in _keys_read(statement):
                look_up = syntax.parents(source.tree)[key]
                if word in renamed:
                    text = source.code(key).replace(word, renamed[word])
                    yield Edit.replacing(source, key, text)
                elif word in fields and isinstance(look_up, ast.Subscript):
                    yield Edit(source.path, source.end(look_up.value), source.end(look_up), f".{word}")


def _renamed_keys(old: ast.stmt, new: ast.stmt) -> dict[str, str]:
    """Return the new name of each removed key whose value is now under an added key."""
    before, after = _entries(old), _entries(new)
    added = {value: key for key, value in after.items() if key not in before}
    return {key: added[value] for key, value in before.items() if key not in after and value in added}


def _new_fields(old: ast.stmt, new: ast.stmt) -> set[str]:
    keywords = {node.arg for node in ast.walk(new) if isinstance(node, ast.keyword)}
    return {key for key in _entries(old).keys() - _entries(new).keys() if key in keywords}


def _entries(definition: ast.stmt) -> dict[str, str]:
    return {
        key.value: ast.dump(value)
        for node in ast.walk(definition)
        if isinstance(node, ast.Dict)
        for key, value in zip(node.keys, node.values, strict=True)
        if isinstance(key, ast.Constant) and isinstance(key.value, str)
    }


def _keys_read(statement: ast.stmt) -> Iterator[tuple[ast.Constant, str]]:
    for node in ast.walk(statement):
        match node:
            case ast.Subscript(slice=ast.Constant(str(word)) as key):
                yield key, word
            case ast.Call(ast.Attribute(attr="get" | "pop" | "setdefault"), [ast.Constant(str(word)) as key, *_]):
                yield key, word
