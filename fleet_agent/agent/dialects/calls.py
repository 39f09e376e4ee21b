"""Turning a tool call into actions, under our names or those that models were trained with."""

import json
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fleet_agent.agent.actions import Action, Delete, Edit, ListFiles, Malformed, Read, Run, Search, Stop, Write
from fleet_agent.agent.dialects.diffs import edits_in_diff

JSON = json.JSONDecoder(strict=False)  # models put raw line breaks in strings
_ARGUMENT_NAMES = {  # in lower case, with no underscores
    "path": "path filepath file filename targetfile absolutepath relativepath directory dir dirpath folder",
    "start_line": "startline linestart start fromline offset",
    "end_line": "endline lineend end toline",
    "old": "old oldstr oldstring oldtext search find",
    "new": "new newstr newstring newtext replace replacement",
    "text": "text content contents filetext code query pattern regex searchterm",
    "command": "command cmd script",
    "patch": "patch input diff",
    "reason": "reason message explanation summary result",
    "name": "name symbol definition",
    "new_path": "newpath destination",
}


class _BadCall(Exception):
    pass


class _Arguments:
    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given = {key.lower().replace("_", ""): value for key, value in given.items() if value is not None}

    def get(self, name: str) -> Any:
        spellings = _ARGUMENT_NAMES.get(name, name).split()
        return next((self._given[spelling] for spelling in spellings if spelling in self._given), None)

    def text(self, name: str, default: str | None = None) -> str:
        value = default if self.get(name) is None else self.get(name)
        if not isinstance(value, str):
            raise _BadCall(f"needs the argument `{name}`, as a string")
        return value.replace("\r\n", "\n")


def actions_of_call(name: str, arguments: object) -> list[Action]:
    """Return at least one action. `arguments` is a mapping, or its JSON text."""
    tool = _tool(name)
    if not tool:
        return [Malformed(f"There is no tool `{name}`. The tools are {', '.join(n.split()[0] for n in _TOOLS)}.")]
    try:
        return [replace(action, is_call=True) for action in tool(_Arguments(_as_mapping(arguments)))]
    except _BadCall as error:
        return [Malformed(f"The call of `{name}` {error}.")]


def is_tool(name: str) -> bool:
    return _tool(name) is not None


def _tool(name: str) -> Callable[[_Arguments], list[Action]] | None:
    short_name = name.partition("<|")[0].strip().rpartition(".")[2].lower()  # as in `repo_browser.open_file`
    return next((tool for names, tool in _TOOLS.items() if short_name in names.split()), None)


def _as_mapping(arguments: object) -> Mapping[str, Any]:
    if isinstance(arguments, str):
        if arguments.lstrip().startswith("*** Begin Patch"):
            return {"patch": arguments}
        try:
            arguments = JSON.decode(arguments.strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise _BadCall(f"has arguments that are not valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise _BadCall("needs a JSON object as its arguments")
    return arguments


def _list(arguments: _Arguments) -> list[Action]:
    parts = (arguments.text("path", "").rstrip("/"), arguments.text("text", ""))
    return [ListFiles("/".join(part for part in parts if part not in ("", ".")))]


def _read(arguments: _Arguments) -> list[Action]:
    name = arguments.text("name", "")
    if name:
        return [Read("::".join(filter(None, (arguments.text("path", ""), name))))]
    path = arguments.text("path")
    start, end, limit = (_number(arguments.get(key)) for key in ("start_line", "end_line", "limit"))
    if view_range := re.findall(r"-?\d+", str(arguments.get("viewrange"))):
        start, end = _number(view_range[0]), _number(view_range[-1])
    start = start or 1
    if limit and not end:
        end = start + limit - 1
    if start == 1 and not end:
        return [Read(path)]
    return [Read(f"{path}:{start}-{end or start + 400}")]


def _number(value: object) -> int:
    return int(str(value)) if re.fullmatch(r"\d{1,9}", str(value)) else 0


def _search(arguments: _Arguments) -> list[Action]:
    path = arguments.text("path", "")
    return [Search(arguments.text("text"), "" if path == "." else path)]


def _edit(arguments: _Arguments) -> list[Action]:
    path, replace_all = arguments.text("path"), str(arguments.get("replaceall")).lower() == "true"
    edits = arguments.get("edits")
    each = [_Arguments(_as_mapping(edit)) for edit in edits] if edits and isinstance(edits, list) else [arguments]
    return [Edit(path, edit.text("old"), edit.text("new"), replace_all=replace_all) for edit in each]


def _write(arguments: _Arguments) -> list[Action]:
    return [Write(arguments.text("path"), arguments.text("text"))]


def _editor(arguments: _Arguments) -> list[Action]:
    """Read a call of an editor tool, whose `command` argument says what to do."""
    tool = {"view": _read, "create": _write, "str_replace": _edit}.get(arguments.text("command", "str_replace"))
    if not tool:
        raise _BadCall("needs `view`, `create` or `str_replace` as its `command`")
    return tool(arguments)


def _patch(arguments: _Arguments) -> list[Action]:
    edits: list[Action] = list(edits_in_diff(arguments.text("patch").split("\n"), arguments.text("path", "")))
    if not edits:
        raise _BadCall("has a patch with no line that starts with + or -")
    return edits


def _run(arguments: _Arguments) -> list[Action]:
    words = arguments.get("command")
    if isinstance(words, list):
        words = [str(word) for word in words]
        is_script = len(words) == 3 and words[1] in ("-c", "-lc") and words[0].endswith("sh")
        command = words[2] if is_script else " ".join(words) if "apply_patch" in words[:1] else shlex.join(words)
    else:
        command = arguments.text("command")
    if patch := re.match(r"(?s)\s*apply_?patch\b.*?(\*\*\* Begin Patch.*\*\*\* End Patch)", command):
        return _patch(_Arguments({"patch": patch[1]}))
    return [Run(command)]


_TOOLS: dict[str, Callable[[_Arguments], list[Action]]] = {  # our own name comes first
    "list ls list_files list_dir list_directory print_tree glob find_file": _list,
    "read read_file open_file open view view_file cat": _read,
    "search grep grep_search search_files search_code search_file_content find rg": _search,
    "edit edit_file str_replace replace search_replace replace_in_file multi_edit": _edit,
    "write write_file create create_file write_to_file": _write,
    "delete delete_file remove_file rm": lambda arguments: [Delete(arguments.text("path"))],
    "run bash shell exec execute execute_bash execute_command run_command run_shell_command terminal": _run,
    "stop give_up": lambda arguments: [Stop(arguments.text("reason", ""))],
    "apply_patch patch apply_diff": _patch,
    "str_replace_editor str_replace_based_edit_tool file_editor": _editor,
}
