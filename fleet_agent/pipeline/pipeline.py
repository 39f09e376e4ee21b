"""One run, from top to bottom.

    fix       inspect -> certain repairs -> search -> judge -> deliver
    verify    inspect -> judge

A search proposes steps, and the judge always sees the whole patch: all the steps so far, against the user's files.
"""

from contextlib import closing, suppress

from fleet_agent.core.conclusion import Conclusion
from fleet_agent.core.meter import OutOfTime
from fleet_agent.core.step import Search, Step
from fleet_agent.delivery.deliver import Delivery
from fleet_agent.judge.judge import judge
from fleet_agent.pipeline import given_patch
from fleet_agent.pipeline.bug_report import NotReproduced, reproduce
from fleet_agent.pipeline.follow_up import with_earlier_doubts
from fleet_agent.pipeline.job import Job
from fleet_agent.pipeline.progress import Progress
from fleet_agent.pipeline.results import Results
from fleet_agent.pipeline.stages import Stage, Stages
from fleet_agent.pipeline.without_tests import search_without_tests
from fleet_agent.runs.records import Result


def fix(job: Job, delivery: Delivery) -> Result:
    conclusion = _find_patch(job, delivery) if job.task.has_tests else search_without_tests(job)
    job.meter.check_cancelled()
    conclusion = with_earlier_doubts(conclusion, job.context.earlier, job.task)
    return delivery.deliver(job.workspace, conclusion, job.write_up(conclusion))


def verify(job: Job) -> Result:
    given = given_patch.inspect(job)
    names_a_model = job.task.server or job.task.model != "auto"
    can_review = names_a_model and given.patch.fixed and job.model.is_capable
    reviewer = job.reviewer(given.found, template="verify") if can_review else None
    job.observer.stage("checking the patch")
    verdict = judge(given.patch, given.case, reviewer)
    if verdict.review_error:
        raise verdict.review_error
    return job.write_up(given_patch.conclude(job, given, verdict))


def _find_patch(job: Job, delivery: Delivery) -> Conclusion:
    found, reproduced = job.inspect(job.context), None
    if job.run.header.job == "report" and not found.baseline.suite.failing:
        try:
            found, reproduced = reproduce(job, found)
        except NotReproduced as reason:
            return Conclusion("unsolved", warnings=(str(reason),))
    job.observer.diagnosed(found.diagnosis)
    delivery.check_diagnosis(job.task.repo, found.diagnosis)

    job.results = results = Results(job, found, reproduced)
    stages = Stages(job, found, results.ledger)
    try:
        start = results.best
        if job.task.update_tests:
            start = _run_stage(stages.test_update(), start, results)
        start = _run_stage(stages.certain_repairs(), start, results)
        if not results.is_settled:
            # Each search starts from here, so that no guess is ever built on a model's work or shown to a model.
            for stage in stages.searches():
                _run_stage(stage, start, results)
                if not results.best.baseline.suite.failing:  # even a doubtful patch is not replaced by a guess
                    break
    except OutOfTime:
        job.limit = "time"
    job.limit = job.limit or (None if results.is_settled else results.ledger.limit)
    stages.finish(results.best)
    with suppress(OutOfTime):
        results.add_last_resorts()
    return results.conclusion()


def _run_stage(stage: Stage, progress: Progress, results: Results) -> Progress:
    """Add the stage's steps until no test fails or it has no more. Return the last progress without a doubt."""
    trusted = progress
    while progress.baseline.suite.failing and results.ledger.may_attempt:
        with closing(stage.search(progress.baseline)) as search:
            following = _next_accepted(search, stage, progress, results)
        if following is None:
            break
        progress = following
        if not progress.doubts:
            trusted = progress
    return trusted


def _next_accepted(search: Search, stage: Stage, progress: Progress, results: Results) -> Progress | None:
    """Return the progress after the search's first acceptable step, or None if there is none."""
    results.observer.stage("searching")
    while step := search.propose():
        following = _add_and_judge(step, stage, progress, results)
        verdict = following.verdict
        if verdict is None:  # it fixes no test yet, so there is nothing to judge
            return following
        if verdict.check.refusal:
            if flaky := verdict.check.results.flaky & progress.baseline.suite.failing.keys():
                return progress.without_flaky(flaky)
        elif following.baseline.suite.failing or results.is_settled:
            return following
        results.observer.stage("searching")
        search.reject(step, verdict.feedback, is_refused=bool(verdict.check.refusal))
    return None


def _add_and_judge(step: Step, stage: Stage, progress: Progress, results: Results) -> Progress:
    """Add the step, and judge the whole patch. Only one that leaves no test failing is reviewed."""
    following = progress.with_step(step, results.case.suite)
    if following.gained <= 0:
        results.keep(following)
        return following
    reviewer = None if following.baseline.suite.failing else stage.reviewer
    results.observer.stage("checking the patch")
    verdict = judge(following.patch, results.case, reviewer)
    following = following.with_verdict(verdict)
    results.keep(following)
    if verdict.review_error:
        raise verdict.review_error
    return following
