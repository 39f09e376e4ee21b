"""Convert a command's output to outcomes: one for each test or finding, and one for the command itself."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from fleet_agent.core.outcome import BUILD_ID, COMMAND_ID, Outcome
from fleet_agent.runners.output import Output
from fleet_agent.runners.runner import Runner

_TRACE_LENGTH = 30_000  # a stack trace is looked for in this many characters at the end of the output


def command_outcomes(runner: Runner, output: Output, findings: Collection[str]) -> dict[str, Outcome]:
    """Return the outcomes by id.

    `findings` are ids that were reported earlier. Each passes if the tool has run to its end without naming it.
    The command itself fails if the exit code of one of its steps is not 0, and no other outcome says why.
    """
    outcomes: dict[str, Outcome] = {}
    unexplained: list[tuple[Runner, Output]] = []
    for reader, part in runner.parts(output):
        read = list(_read(reader, part))
        for outcome in read:
            if outcome.id not in outcomes or not outcomes[outcome.id].failing:
                outcomes[outcome.id] = outcome
        # An unknown command may do more than its JUnit report shows, so its exit code always counts.
        is_explained = any(o.failing and (reader.program or o.is_finding or o.id == BUILD_ID) for o in read)
        if part.code and not is_explained:
            unexplained.append((reader, part))
    if output.code is None or (output.code and not unexplained and not any(o.failing for o in outcomes.values())):
        unexplained.append((runner, output))
    if BUILD_ID not in outcomes and not any(reader.may_hide_findings for reader, _ in unexplained):
        gone = [name for name in findings if name not in outcomes]
        outcomes |= {name: Outcome(id=name, outcome="passed", is_finding=name != BUILD_ID) for name in gone}
    command = _failure(unexplained[0][1]) if unexplained else Outcome(id=COMMAND_ID, outcome="passed")
    return outcomes | {COMMAND_ID: command}


def _read(runner: Runner, output: Output) -> Iterator[Outcome]:
    with suppress(KeyError, TypeError, ValueError, AttributeError):  # a report that tested code has corrupted
        yield from runner.read(output)


def _failure(output: Output) -> Outcome:
    return output.outcome(COMMAND_ID, "failed", "", output.tail, frames=output.trace(output.text[-_TRACE_LENGTH:]))
