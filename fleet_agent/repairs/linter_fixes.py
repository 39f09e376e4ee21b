"""The fixes that a linter or a formatter makes by itself, and calls safe."""

from collections.abc import Callable, Iterator

from fleet_agent.core.baseline import Baseline, Changes, source_of
from fleet_agent.core.candidate import smallest_edit
from fleet_agent.repairs.drafts import Draft, Permits

OwnFixes = Callable[[Baseline], Changes]  # runs the tool, and returns the files that it rewrote


def linter_fixes(baseline: Baseline, run: OwnFixes, permits: Permits) -> Iterator[Draft]:
    """Yield all of them together and then, in case that breaks a test, each file's alone."""
    texts = {path: source_of(path, content).text for path, content in sorted(run(baseline).items())}
    edits = [smallest_edit(path, baseline.source(path).text, text) for path, text in texts.items()]
    edits = [edit for edit in edits if permits(baseline, edit)]
    yield Draft(0.0, "the tool's own safe fixes", tuple(edits), certain=True)
    for edit in edits if edits[1:] else ():
        yield Draft(1.0, "the tool's own safe fixes", (edit,), certain=True)
