"""What a model can ask for. `dialects.reply.actions_in` reads these, and `edits.apply.apply_edits` makes the edits."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class _Action:
    call_id: str = field(default="", kw_only=True)  # of the native tool call. One call may give several actions
    is_call: bool = field(default=False, kw_only=True, compare=False)  # from a tool call, native or written as text


@dataclass(frozen=True)
class ListFiles(_Action):
    path: str = ""  # a folder or a glob. Empty for the root


@dataclass(frozen=True)
class Read(_Action):
    subject: str  # `path`, `path:10-40`, `path::name`, or a definition's name alone


@dataclass(frozen=True)
class Search(_Action):
    text: str  # literal text or a regular expression: models send both
    path: str = ""  # a file, folder or glob to search in. Empty for everywhere


@dataclass(frozen=True)
class Edit(_Action):
    """Replace exact text. With no `old`, create a file."""

    path: str  # empty if the reply names none
    old: str
    new: str
    line: int = 0  # where a diff says that `old` starts
    after: str = ""  # the lines that a diff says come before it, in order
    replace_all: bool = False


@dataclass(frozen=True)
class Define(_Action):
    """Replace or add whole definitions, each found by its name."""

    path: str  # empty if the reply names none
    text: str
    tag: str = ""  # the language of its fence
    is_named: bool = True  # False if the path is only mentioned in a sentence, or there is none


@dataclass(frozen=True)
class Write(_Action):
    """Give a file's whole text."""

    path: str
    text: str


@dataclass(frozen=True)
class Delete(_Action):
    path: str
    new_path: str = ""  # if the file moves


@dataclass(frozen=True)
class Run(_Action):
    command: str  # for a shell


@dataclass(frozen=True)
class Stop(_Action):
    reason: str


@dataclass(frozen=True)
class Malformed(_Action):
    """A call or a block that cannot be read."""

    reason: str  # in words for the model


EditAction = Edit | Define | Write | Delete
Action = ListFiles | Read | Search | EditAction | Run | Stop | Malformed
