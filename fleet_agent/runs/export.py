"""The model's attempts in a stored run as training data, in the shapes that TRL reads."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby, pairwise
from statistics import fmean
from typing import Any

from fleet_agent.core.source import shared_start
from fleet_agent.models.chat import Message
from fleet_agent.runs.records import Attempt
from fleet_agent.runs.store import Run

Row = dict[str, Any]
_REJECTED = 4  # for each passing attempt


def supervised(run: Run) -> Iterator[Row]:
    for attempt in _passing(run):
        yield _common_fields(run, attempt) | {"completion": _completion(run, attempt, attempt.body)}


def preference(run: Run) -> Iterator[Row]:
    """Pair each passing attempt with the failing replies to its prompt that share the longest start with it."""
    for attempt in _passing(run):
        others = [a for a in run.attempts if _prompt(run, a) == _prompt(run, attempt)]
        failing = [a.body for a in others if a.verdict.reward < attempt.verdict.reward and not a.verdict.clears]
        shared = {body: shared_start(body, attempt.body) for body in (*_forked_from(attempt), *failing)}
        for body in sorted(shared, key=lambda body: -shared[body])[:_REJECTED]:
            chosen, rejected = _reply(attempt, attempt.body), _reply(attempt, body)
            sides = {"chosen": _completion(run, attempt, attempt.body), "rejected": _completion(run, attempt, body)}
            yield _common_fields(run, attempt) | sides | {"shared": shared_start(chosen, rejected)}


def attributions(run: Run) -> Iterator[Row]:
    """Yield each token's attribution: the mean reward of replies that chose it, minus that of all with its prefix."""
    prompt = partial(_prompt, run)
    for _, group in groupby(sorted((a for a in run.attempts if a.request or a.pieces), key=prompt), prompt):
        attempts = list(group)
        nodes: dict[tuple[int, str], int] = {}  # a trie: (parent, piece) -> node, where the root is 0
        rewards: defaultdict[int, list[float]] = defaultdict(list)
        paths = []
        for attempt in attempts:
            paths.append(path := [0])
            for piece in attempt.pieces:
                path.append(nodes.setdefault((path[-1], piece), len(nodes) + 1))
            for node in path:
                rewards[node].append(attempt.verdict.reward)
        value = {node: fmean(seen) for node, seen in rewards.items()}
        for attempt, path in zip(attempts, paths, strict=True):
            yield _common_fields(run, attempt) | {
                "completion": _as_messages(attempt.head + "".join(attempt.pieces)),
                "tokens": attempt.pieces,
                "attributions": [round(value[b] - value[a], 6) for a, b in pairwise(path)],
                "uncertainty": attempt.uncertainty,
                "reward": attempt.verdict.reward,
            }


KINDS: dict[str, Callable[[Run], Iterator[Row]]] = {
    "supervised": supervised,
    "preference": preference,
    "attributions": attributions,
}


def _passing(run: Run) -> list[Attempt]:
    """Return the attempts that a fresh sandbox confirmed.

    Format 1 does not list them. There, an attempt was kept if no later one fixed the same tests.
    """
    result = run.result
    if result is None or not result.verified or (result.status != "solved" and not result.failing):  # doubtful
        return []
    if result.kept:
        return [a for a in run.attempts if a.number in result.kept and (a.request or a.exchange) and a.verdict.clears]
    kept, open_later = [], set(result.failing)
    for attempt in reversed(run.attempts):
        if attempt.verdict.clears and open_later.isdisjoint(attempt.verdict.fixed):
            kept.append(attempt)
        open_later.update(attempt.verdict.fixed)
    return kept[::-1]


def _forked_from(attempt: Attempt) -> Sequence[str]:
    """Return the failing code that a splice changed, which may be the user's own and not an attempt."""
    fork, pieces, body = attempt.fork, attempt.pieces, attempt.body
    if attempt.how != "splice" or fork is None:
        return ()
    start = _overlap(attempt) + len("".join(pieces[: fork.position]))
    old = (body[:start] + fork.old + body[start + len(fork.new) :]).rstrip()
    return (old,) if old != body and body[start:].startswith(fork.new) else ()


def _overlap(attempt: Attempt) -> int:
    """Return how many characters the head and the body share, when one token spans both."""
    text, body = "".join(attempt.pieces), attempt.body
    return next((n for n in range(len(body)) if attempt.head.endswith(body[:n]) and text.startswith(body[n:])), 0)


def _reply(attempt: Attempt, body: str) -> str:
    head = attempt.head[: len(attempt.head) - _overlap(attempt)]
    return head + body + "\n```" if head.startswith("```") else head + body


def _prompt(run: Run, attempt: Attempt) -> tuple[str, str]:
    return repr(_messages(run, attempt)), attempt.head


def _messages(run: Run, attempt: Attempt) -> list[Row]:
    if attempt.exchange in run.requests:
        return [_message_row(message) for message in run.requests[attempt.exchange].messages]
    return _as_messages(attempt.request, "user")


def _common_fields(run: Run, attempt: Attempt) -> Row:
    fields: Row = {"run": run.folder.name, "attempt": attempt.number, "prompt": _messages(run, attempt)}
    if attempt.exchange in run.requests and (tools := run.requests[attempt.exchange].tools):
        fields["tools"] = json.dumps([{"type": "function", "function": tool.model_dump()} for tool in tools])
    return fields


def _completion(run: Run, attempt: Attempt, body: str) -> list[Row]:
    """Return the reply that has this body, with its tool calls as structured data."""
    replies = (run.replies.get(other.exchange) for other in run.attempts if other.body == body)
    called = next((reply for reply in replies if reply and reply.calls), None)
    return [_message_row(called.as_message())] if called else _as_messages(_reply(attempt, body))


def _message_row(message: Message) -> Row:
    row = _as_messages(message.content, message.role)[0]
    for call in message.calls:
        function = {"name": call.name, "arguments": call.arguments}
        with suppress(ValueError):
            function["arguments"] = json.loads(call.arguments)
        row.setdefault("tool_calls", []).append({"type": "function", "function": function})
    return row


def _as_messages(text: str, role: str = "assistant") -> list[Row]:
    return [{"role": role, "content": text.encode(errors="replace").decode()}]
