"""Split shell commands into steps, and track the folder in which each step runs."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

STEP = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|\$\([^()]*\)|[<>]&|\|(?!\|)|[^'"\\&|;()`#\n])+""")
_WORD = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\S)+""")


def steps_of(command: str) -> list[str]:
    """Return the command's steps, or [] if they are joined by anything other than `&&`."""
    steps = STEP.findall(command.strip())
    return [step.strip() for step in steps] if "&&".join(steps) == command.strip() else []


def words_of(step: str) -> list[str]:
    """Return the words with their quotes, so that joining them gives the same command."""
    return _WORD.findall(step)


def unquoted(word: str) -> str:
    return word.strip("'\"")


def folder_after(step: str, folder: str) -> str:
    """Return the working folder once the step has run."""
    words = words_of(step)
    if len(words) == 2 and words[0] == "cd":
        return posixpath.normpath(posixpath.join(folder, unquoted(words[1])))
    return folder


def in_folders(commands: Mapping[str, str], start: str = ".") -> str:
    """Return one command that runs each of these in its folder. An empty command only changes folder."""
    steps, here = [], start
    for folder, command in commands.items():
        if folder != here:
            steps.append(f"cd {shlex.quote(relative(folder, here))}")
            here = folder
        if command:
            steps.append(command)
    return " && ".join(steps)


def arguments_by_folder(folders: Iterable[str], words: Sequence[str]) -> dict[str, list[str]]:
    """Distribute arguments: a path goes to the innermost folder that contains it, and other words to all.

    If there are any paths, folders that contain none of them are omitted.
    """
    arguments: dict[str, list[str]] = {folder: [] for folder in folders}
    chosen = set()
    for word in words:
        path = unquoted(word)
        innermost = max((folder for folder in arguments if _contains(folder, path)), key=len, default=None)
        if innermost is None:
            for own in arguments.values():
                own.append(word)
            continue
        inner = relative(path, innermost)
        arguments[innermost].append(shlex.quote(f"./{inner}" if path.startswith(".") and inner != "." else inner))
        chosen.add(innermost)
    return {folder: own for folder, own in arguments.items() if folder in chosen or not chosen}


def relative(path: str, start: str) -> str:
    return posixpath.relpath(f"/{path}", f"/{start}")


def _contains(folder: str, path: str) -> bool:
    return path.startswith(".") if folder == "." else f"{posixpath.normpath(path)}/".startswith(f"{folder}/")
