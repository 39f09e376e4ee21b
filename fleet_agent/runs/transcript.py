"""Converting a tested candidate to its stored record."""

from fleet_agent.core.baseline import source_of
from fleet_agent.core.candidate import Candidate, Trace
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.generator import Trajectory
from fleet_agent.repo.change import hunks_between
from fleet_agent.runs.records import Attempt


def transcribe(candidate: Candidate, evaluation: Evaluation, trajectory: Trajectory) -> Attempt:
    trace, origin = candidate.trace or Trace("", "", ""), candidate.origin
    sources = [(candidate.baseline.source(path), source_of(path, candidate.changes[path])) for path in candidate.paths]
    return Attempt(
        site=origin.site,
        generator=origin.generator,
        how=origin.how,
        key=candidate.key,
        diff="\n".join(hunk.as_diff() for old, new in sources for hunk in hunks_between(old, new)),
        request=trace.request,
        head=trace.head,
        body=trace.body,
        pieces=list(trace.pieces),
        uncertainty=list(trace.uncertainty),
        fork=trace.fork,
        exchange=trace.exchange,
        trajectory=list(trajectory),
        verdict=evaluation,
    )
