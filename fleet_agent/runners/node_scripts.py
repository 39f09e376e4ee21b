"""Expand an npm, pnpm or Yarn command into the scripts that it runs.

Running the scripts directly shows which runner to parse, and avoids the package manager, which may need a network.
"""

import posixpath
import re
import shlex
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from fleet_agent.runners.node_packages import Package, matches, members, package_of
from fleet_agent.runners.output import Files
from fleet_agent.runners.shell import (
    STEP,
    arguments_by_folder,
    folder_after,
    in_folders,
    steps_of,
    unquoted,
    words_of,
)

_MANAGERS = ("npm", "pnpm", "yarn")
_ALL_MEMBERS = ("-r", "--recursive", "--workspaces", "-ws", "--ws", "workspaces")
_SOME_MEMBERS = ("--filter", "-F", "--workspace", "workspace")
_OTHER_FOLDER = ("--prefix", "--dir", "-C", "--cwd")
_IGNORED_OPTION = re.compile(
    r"run(-script)?|foreach|-[sAptv]+|--(silent|if-present|parallel|stream|no-bail|all|topological)"
)
_MAX_DEPTH = 4


@dataclass
class Call:
    folder: str
    name: str = ""  # of a script or a program
    arguments: list[str] = field(default_factory=list)
    filters: list[str] = field(default_factory=list)  # patterns for the members in which it runs
    is_exec: bool = False


def expand_scripts(command: str, files: Files, folder: str = ".", depth: int = _MAX_DEPTH) -> str:
    """Return the command with each script replaced by its text, such as `jest --ci` for `npm test`."""
    steps = steps_of(command)
    if not depth or (not steps and re.search(r"\bcd ", command)):  # the folder of each call is then not known
        return command
    if not steps:
        return STEP.sub(lambda step: _grouped(step[0], _expanded_step(step[0], files, folder, depth)), command)
    texts = []
    for step in steps:
        texts.append(_expanded_step(step, files, folder, depth))
        folder = folder_after(step, folder)
    return " && ".join(texts)


def _grouped(step: str, text: str) -> str:
    return step if text == step else f" ({text}) "


def _expanded_step(step: str, files: Files, folder: str, depth: int) -> str:
    words = words_of(step)
    start = next((index for index, word in enumerate(words) if word in _MANAGERS), None)
    call = None if start is None else _parse(words[start], words[start + 1 :], folder)
    if call is None:
        return step
    commands = {}
    for target, arguments in _folders_of(call, files).items():
        scripts = [" ".join([*words[:start], text]) for text in _scripts(call, package_of(files, target), arguments)]
        if scripts:
            commands[target] = expand_scripts(" && ".join(scripts), files, target, depth - 1)
    if commands.keys() <= {folder}:
        return commands.get(folder, step)
    # A separate shell keeps a script's `cd` or `;` from affecting the next member.
    for target, command in commands.items():
        if not steps_of(command) or re.search(r"\bcd ", command):
            commands[target] = f"sh -c {shlex.quote(command)}"
    own = commands.pop(folder, "")
    return in_folders({**commands, folder: own}, folder)


def _parse(manager: str, words: list[str], folder: str) -> Call | None:
    """Parse the package manager's arguments. Return None if there is an unknown option."""
    call, rest = Call(folder), iter(words)
    for word in rest:
        option, _, value = word.partition("=")
        if word == "--" and not call.name:
            continue
        if word == "--":
            call.arguments += rest
        elif call.name and (manager != "npm" or not word.startswith("-")):  # npm takes later options too
            call.arguments.append(word)
        elif word in _ALL_MEMBERS:
            call.filters = call.filters or ["*"]
        elif option in _SOME_MEMBERS or (manager, option) == ("npm", "-w"):
            call.filters = [*(other for other in call.filters if other != "*"), unquoted(value or next(rest, ""))]
        elif option in _OTHER_FOLDER:
            call.folder = posixpath.normpath(posixpath.join(folder, unquoted(value or next(rest, ""))))
        elif word == "exec":
            call.is_exec = True
        elif _IGNORED_OPTION.fullmatch(word):
            continue
        elif word.startswith("-"):
            return None
        else:
            call.name = word
    return call


def _folders_of(call: Call, files: Files) -> dict[str, list[str]]:
    """Return each folder in which the call runs, with its arguments there."""
    if not call.filters:
        return {call.folder: call.arguments}
    chosen: dict[str, None] = {}
    for pattern in call.filters:
        found = [
            folder
            for folder, package in members(files).items()
            if fnmatchcase(package.name, pattern) or package.name.endswith(f"/{pattern}") or matches(folder, pattern)
        ]
        if not found:  # such as `--filter web...`, which only the package manager can follow
            return {}
        chosen |= dict.fromkeys(found)
    return arguments_by_folder(chosen, call.arguments)


def _scripts(call: Call, package: Package, arguments: list[str]) -> list[str]:
    """Return the commands that the call runs in this package."""
    if call.is_exec or (call.name not in package.scripts and package.needs(call.name)):
        return [" ".join([call.name, *arguments])]
    if call.name not in package.scripts or (call.name == "test" and call.filters and not package.has_test_script):
        return []
    before = package.scripts.get(f"pre{call.name}")
    return [*filter(None, [before]), " ".join([package.scripts[call.name], *arguments])]
