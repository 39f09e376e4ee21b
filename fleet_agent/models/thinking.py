"""Separating a model's thoughts from its answer, where both come as one text."""

import re

_NAME = r"[\w:]*(?:think|thought|reasoning|scratchpad|monologue|reflection)\w*"
_OPENING = re.compile(
    rf"^[ \t]*(?:<(?P<name>{_NAME}|analysis)>|\[THINK\]|◁think▷|<\|(?:begin|start)_{_NAME}\|>"
    r"|<\|channel\|>analysis(?! to=)(?:<\|message\|>)?|<\|channel>thought)",
    re.I | re.M,
)
_CLOSING = re.compile(
    rf"</{_NAME}>|\[/THINK\]|◁/think▷|<\|end_{_NAME}\|>|<channel\|>"
    r"|(?:<\|end\|><\|start\|>assistant)?(?:<\|channel\|>final<\|message\|>|(?=<\|channel\|>commentary))"
    r"|<\|end\|><\|start\|>assistant",
    re.I,
)


def split_thoughts(text: str) -> tuple[str, str]:
    """Return the thoughts and the answer. Thoughts that are never closed last to the end of the text."""
    opened = next((tag for tag in _OPENING.finditer(text) if not _is_in_code(text, tag.start())), None)
    before = text[: opened.start()] if opened else text
    # Some chat templates open the thoughts themselves. A tag in the middle of a line closes nothing.
    for closed in _CLOSING.finditer(before):
        thoughts, rest = text[: closed.start()], text[closed.end() :]
        stands_alone = not thoughts.rpartition("\n")[2].strip() or not rest.partition("\n")[0].strip()
        if closed[0] and stands_alone and not _is_in_code(text, closed.start()):
            more, answer = split_thoughts(rest)
            return thoughts + more, answer
    if not opened:
        return "", text
    closing = re.compile(f"</{opened['name']}>", re.I) if opened["name"] else _CLOSING
    end = closing.search(text, opened.end())
    before = before if before.strip() else ""
    if not end:
        return text[opened.end() :], before
    more, answer = split_thoughts(text[end.end() :])
    return text[opened.end() : end.start()] + more, before + answer


def answer_of(text: str) -> str:
    """Return the text without its thoughts."""
    return split_thoughts(text)[1]


def opening_tag(text: str) -> str:
    """Return the name of the XML tag in which the text starts to think, or else nothing."""
    opened = _OPENING.match(text.lstrip())
    return (opened and opened["name"]) or ""


def _is_in_code(text: str, position: int) -> bool:
    """Only markers that start a line count. In the middle of one, they are being talked about."""
    lines = [line.lstrip() for line in text[:position].split("\n")]

    def count(*markers: str) -> int:
        return sum(line.startswith(markers) for line in lines)

    opened = count("<<<<<<<", "*** Begin Patch", "<parameter", "<arg_value>")
    closed = count(">>>>>>>", "*** End Patch") + sum(
        line.count("</parameter>") + line.count("</arg_value>") for line in lines
    )
    return count("```") % 2 == 1 or opened > closed
