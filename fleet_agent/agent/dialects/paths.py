"""Finding a file's path in the line before a block."""

import re

_PART = r"(?:[\w.@+$~=-]|\([\w.@-]+\)|\[+[\w.-]+\]+)+"  # brackets come in pairs, as in `(shop)` and `[...id]`
_NAME = rf"(?:{_PART})?\.[A-Za-z]\w{{0,11}}|\w*[a-z]file|LICENSE|README"
_PATH = re.compile(rf"(?<![\w./~-])/?(?:{_PART}/)*(?:{_NAME})(?![\w(/-]|\.\w)")
_LABEL_WORDS = re.compile(r"(?i)\b(new|updated?|fixed|create|file(name|path)?|path|in|lines?|\d+)\b|::[\w.:]+|[\W_]")
_QUOTED_ALONE = re.compile(r"[\s*#]*`([^`]*/[^`]*)`[\s*:]*")
_BARE_ALONE = re.compile(r"\s*([\w.-]+/(?:[^\s/:]+(?: [^\s/:]+)?/)*(?:[\w-]+|[\w-]+(?: [\w-]+)+\.\w+))\s*")
_LONGEST_LABEL = 400


def path_in(label: str) -> str:
    """Return the last path that the line mentions, or nothing."""
    label = label[-_LONGEST_LABEL:].partition("::")[0].replace("\\", "/")
    if alone := _QUOTED_ALONE.fullmatch(label) or _BARE_ALONE.fullmatch(label):  # it may have spaces, or no suffix
        return re.sub(r":[\d-]+$", "", alone[1])
    paths = [path for path in _PATH.findall(label) if "." in path or "/" in path or path[0].isupper()]
    return re.sub(r"^(file|path|title|filename)=", "", paths[-1]) if paths else ""


def is_only_path(label: str) -> bool:
    """Return whether the line names a file, rather than a sentence that mentions one."""
    path = path_in(label)
    return bool(path) and not _LABEL_WORDS.sub("", label.replace("\\", "/").replace(path, " "))
