"""Read a YAML task file. Every error names the file, the line and the cause."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from fleet_agent.config.task import Task, explain
from fleet_agent.errors import InputError

_MAX_BYTES = 2**20
_MAX_VALUES = 20_000  # after aliases are expanded
_SHORTHANDS = ("files", "tests", "holdout", "context", "generators", "sandbox")
_SANDBOX_SHORTHANDS = ("setup", "env", "include")
KeyPath = tuple[str | int, ...]


@dataclass(frozen=True)
class TaskOrigin:
    """Where a task's settings came from, for error messages."""

    name: str = "task"
    lines: Mapping[KeyPath, int] = field(default_factory=dict)

    def error(self, key_path: KeyPath, cause: str) -> InputError:
        """Return an error with the line of the key or, if that is not known, of its nearest parent."""
        for length in range(len(key_path), 0, -1):
            if line := self.lines.get(key_path[:length]):
                return InputError(f"{self.name}:{line}: {cause}")
        return InputError(f"{self.name}: {cause}")

    def validate_shared(self, values: Mapping[str, Any]) -> Task:
        """Validate settings from a repository's files. These are untrusted, so they may not set `server`."""
        if "server" in values:
            advice = "Use --server, FLEET_AGENT_SERVER or your own settings file."
            raise self.error(("server",), f"a repository's files cannot name a `server`. {advice}")
        return self.validate(values)

    def validate(self, values: Mapping[str, Any]) -> Task:
        try:
            return Task.model_validate(values)
        except ValidationError as error:
            problems = [str(self.error(problem["loc"], explain(problem))) for problem in error.errors()[:10]]
            raise InputError("\n".join(problems)) from error


def read_task(path: Path) -> tuple[Task, TaskOrigin]:
    """Return the task, with `repo`, `priors` and a model's path made absolute."""
    lines: dict[KeyPath, int] = {}
    origin = TaskOrigin(str(path), lines)
    root = _compose(path)
    if not isinstance(root, yaml.MappingNode):
        found = "it is empty" if root is None else "it is not a set of `key: value` lines"
        raise InputError(f"{path}:1: {found}. A task needs at least `tests:`, `command:` or `prompt:`.")
    try:
        values = _to_values(root, (), lines, origin)
    except RecursionError as error:
        raise InputError(f"{path}: an alias refers to itself, or the nesting is too deep") from error
    task = origin.validate_shared(values)
    folder = path.absolute().parent
    paths: dict[str, Any] = {"repo": folder / Path(str(task.repo).replace("\\", "/")).expanduser()}
    if task.priors:
        paths["priors"] = folder / Path(str(task.priors).replace("\\", "/")).expanduser()
    for key in ("model", "reward_model"):
        if key in values and (path := folder / values[key]).exists():
            # A file keeps its name, since a link's target may lack the suffix that says what it is.
            paths[key] = str(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)
    return task.model_copy(update=paths), origin


def _compose(path: Path) -> yaml.Node | None:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the task file: {error.strerror}") from error
    if len(content) > _MAX_BYTES:
        raise InputError(f"{path}: a task file may be 1 MiB at most. Put long text in a `context` file.")
    try:
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8. Save the file as UTF-8.") from error
    if text.lstrip().startswith("{"):  # JSON may be laid out with tabs, and holds none inside a string
        text = text.replace("\t", " ")
    try:
        # The base loader leaves every value as text, so `no` and `1e3` mean what the key needs.
        node: yaml.Node | None = yaml.compose(text, yaml.BaseLoader)
        return node
    except yaml.MarkedYAMLError as error:
        problem = error.problem or ""
        opened = error.context_mark and any(word in (error.context or "") for word in ("quoted", "flow", "simple key"))
        mark = error.context_mark if opened else error.problem_mark
        if mark and "\xa0" in "".join(text.split("\n")[max(0, mark.line - 1) : mark.line + 1]):
            problem = "found a no-break space on this line or the one before. Use a normal space"
        elif "mapping values" in problem:
            problem = "a value contains `: `. Put the value in quotes, or check the indentation"
        elif "'\\t'" in problem:
            problem = "found a tab. YAML needs spaces here"
        elif opened:
            problem = f"{error.context}, {problem}"
        raise InputError(f"{path}:{mark.line + 1 if mark else 1}: {problem}") from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{path}:{line}: found a control character. Save the file as plain UTF-8 text.") from error
    except RecursionError as error:
        raise InputError(f"{path}: the nesting is too deep") from error


def _to_values(node: yaml.Node, key_path: KeyPath, lines: dict[KeyPath, int], origin: TaskOrigin) -> Any:
    """Convert the node to plain values, and record each one's line in `lines`. Keys with no value are dropped."""
    lines.setdefault(key_path, node.start_mark.line + 1)
    if len(lines) > _MAX_VALUES:
        raise origin.error(key_path[:1], f"more than {_MAX_VALUES} values, with aliases expanded")
    if isinstance(node, yaml.SequenceNode):
        return [_to_values(item, (*key_path, index), lines, origin) for index, item in enumerate(node.value)]
    if not isinstance(node, yaml.MappingNode):
        return node.value
    values = {}
    for key, value in node.value:
        inner = (*key_path, key.value if isinstance(key, yaml.ScalarNode) else "?")
        first, lines[inner] = lines.get(inner), key.start_mark.line + 1
        if first:
            raise origin.error(inner, f"`{inner[-1]}` is given twice, first on line {first}")
        if not (isinstance(value, yaml.ScalarNode) and not value.style and value.value in ("", "null")):
            values[inner[-1]] = _to_values(value, inner, lines, origin)
    return values


def schema() -> dict[str, Any]:
    """Return the JSON Schema for editors. It allows a string in place of a list, or of the sandbox's settings."""
    found = Task.model_json_schema()
    sandbox = found["$defs"]["SandboxSettings"]["properties"]
    for properties, keys in ((found["properties"], _SHORTHANDS), (sandbox, _SANDBOX_SHORTHANDS)):
        for key in keys:
            properties[key] = {"anyOf": [properties[key], sandbox["kind"] if key == "sandbox" else {"type": "string"}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **found}
