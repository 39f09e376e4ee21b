"""How naturally each of several patches reads to the model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fleet_agent.core.candidate import Candidate, edited
from fleet_agent.core.source import Source
from fleet_agent.languages.python import syntax

if TYPE_CHECKING:
    from fleet_agent.models.local.loading import Model

_BEFORE, _AFTER = 700, 60  # characters of code that are read around an edit
_LONGEST = 600


def surprises(model: "Model", candidates: Sequence[Candidate]) -> list[float]:
    """Return, for each candidate, the nats by which its code is less likely than the code that it replaces."""
    found = []
    for candidate in candidates:
        edit = max(candidate.edits, key=lambda edit: edit.start)  # and so not an import that goes with it
        source = candidate.baseline.source(edit.path)
        start = source.offset(source.line_at(edit.start))
        end = source.offset(source.line_at(min(edit.end + _AFTER, len(source.text) - 1)) + 1)
        old = source.text[start:end]
        prompt = model.vocabulary.plain(_lead_in(source, source.line_at(start)).removesuffix("\n"))
        replies = [model.vocabulary.encode("\n" + text[:_LONGEST]) for text in (old, edited(old, [edit], start))]
        was, now = (
            sum(step.logprob(token) for step, token in zip(steps, reply, strict=True))
            for steps, reply in zip(model.engine.score(prompt, replies), replies, strict=True)
        )
        found.append(was - now)
    return found


def _lead_in(source: Source, line: int) -> str:
    """Return the function up to the line, without a long docstring, cut to its first line and its latest ones."""
    found = syntax.function_at(source.tree, line) if source.tree else None
    if found is None:
        return source.between(max(1, line - 8), line - 1)[-_BEFORE:] or "#"
    function = found[1]
    first = function.body[0]
    long_docstring = syntax.is_docstring(first) and len(source.code(first)) > _BEFORE // 3
    header = source.between(function.lineno, min(line, syntax.first_line(first)) - 1)
    body = source.between(syntax.last_line(first) + 1 if long_docstring else syntax.first_line(first), line - 1)
    while len(body) > _BEFORE:
        body = body.partition("\n")[2] if body.count("\n") < 20 else "".join(body.splitlines(True)[10:])
    return header + body or "#"
