"""The search for a task without tests: collect candidates, and rank them."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from fleet_agent.core.conclusion import Conclusion
from fleet_agent.diagnosis.site import Site
from fleet_agent.judge.untested.checks import Checks
from fleet_agent.judge.untested.ranking import Ranking
from fleet_agent.pipeline.job import Job
from fleet_agent.repairs.queues import ModelQueue
from fleet_agent.suite.ledger import Ledger


def search_without_tests(job: Job) -> Conclusion:
    """Find the best candidates. Unwritten functions are taken in turn, each with its share of the budget."""
    context = job.context
    checks = Checks(job.task, context.workspace, context.modules, job.open_pool(context), job.observer.say)
    scorer = job.model.judge()
    job.judge_name = scorer.scorer.name
    job.results = ranking = Ranking(context.workspace.baseline, context.locator, checks, scorer, job.rejected_patches())
    ledger = job.ledger(ranking.score)
    share = max(1, (job.task.attempts or 1) // max(1, ranking.unwritten))
    job.observer.stage("searching")
    with ledger.searching():
        _gather(job, ranking, ledger, share)
        while ledger.may_attempt and ranking.go_to_next_function():
            _gather(job, ranking, ledger, share)
    job.limit = None if ranking.is_steady else ledger.limit
    return ranking.conclusion()


def _gather(job: Job, ranking: Ranking, ledger: Ledger, share: int) -> None:
    """Collect candidates until the ranking is stable, or this function has used its share of the attempts."""
    queues = _queues(job, ranking, ranking.sites())
    with ExitStack() as stack:
        for queue in queues:
            stack.callback(queue.close)
        while queues and ledger.may_attempt and not ranking.is_steady and not ranking.has_had(share):
            queue = min(queues, key=lambda queue: queue.cost)
            candidates = queue.ask(ranking.baseline)
            if not candidates:
                queues.remove(queue)
                continue
            step = ledger.attempt(candidates[0], queue.generator)
            queue.record(step.evaluation if step else None)
            if step:
                ranking.add(step.candidate, step.evaluation)


def _queues(job: Job, ranking: Ranking, sites: Sequence[Site]) -> list[ModelQueue]:
    sites = [replace(site, prior=1 / len(sites)) for site in sites]
    if job.converses and job.model.is_capable:
        conversation = job.conversation(ranking.baseline, sites)
        return [ModelQueue(conversation, close=conversation.close)]
    return job.model_queues(ranking.baseline, sites, job.converses, is_only=True)
