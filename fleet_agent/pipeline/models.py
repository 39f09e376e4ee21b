"""A run's model, in this process or behind a server. Nothing is loaded or connected until it is needed."""

import hashlib
from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING

from fleet_agent.config.task import Task
from fleet_agent.errors import FleetError, InputError
from fleet_agent.judge.untested.reward_model import RewardScorer
from fleet_agent.models.asker import Asker
from fleet_agent.models.chat import Chat, Steering, is_capable
from fleet_agent.models.generation import Generation
from fleet_agent.models.in_process import InProcessChat
from fleet_agent.models.judge import ChatJudge
from fleet_agent.models.local.installed import check_installed
from fleet_agent.pipeline.host import Host
from fleet_agent.repairs.small_model.generator import SharedModel
from fleet_agent.runs.records import Tokens
from fleet_agent.runs.store import Run

if TYPE_CHECKING:
    from fleet_agent.models.local.judges import Scorer
    from fleet_agent.models.local.loading import Model
    from fleet_agent.search.priors import Priors

_MIN_BILLIONS = 1.0  # of parameters. A smaller model cannot hold a conversation about code


def _is_tiny(billions: float | None) -> bool:
    return billions is not None and 0 < billions < _MIN_BILLIONS


class RunModel:
    def __init__(self, host: Host, task: Task, run: Run) -> None:
        self._host, self._task, self._run, self._meter, self._say = host, task, run, host.meter, host.observer.say
        self.asker = Asker(lambda: host.chat(self._chat()), run, host.meter, host.observer.tokens)
        self.shared = SharedModel(lambda: self.local, lambda: host.strategy(task), self._priors, self._say)

    @cached_property
    def local(self) -> "Model":
        """The model in this process."""
        model, header = self._host.model(self._task), self._run.header
        identity = model.identity
        digest = hashlib.sha256(repr((identity.revision, identity.precision, model.calibration)).encode()).hexdigest()
        if self._run.attempts and header.model_digest not in ("", digest[:16]):
            raise InputError(
                f"The model has changed since the run began with {header.model}: its name, revision, "
                "precision or calibration. Start a new run."
            )
        self._run.amend(model=identity.model, model_digest=digest[:16])
        return model

    @property
    def is_capable(self) -> bool:
        """Whether it is large enough to work as an agent. A model known to be too small is not loaded to check."""
        return is_capable(self._expected_billions) and is_capable(self.asker.chat.billions)

    @property
    def is_tiny(self) -> bool:
        """Whether it is too small to hold a conversation about code."""
        return _is_tiny(self._expected_billions or self.asker.chat.billions)

    @cached_property
    def _expected_billions(self) -> float | None:
        if self._task.server:
            return None
        from fleet_agent.models.local.sizes import expected_billions

        return expected_billions(self._task.model, self._task.device, self._task.precision)

    def too_small(self) -> str:
        """Return the start of a sentence that says the model is too small for a conversation, or ""."""
        chat = self.asker.chat
        if not _is_tiny(chat.billions):
            return ""
        return f"{chat.name}, with {chat.billions:.1f}B parameters, is too small"

    @property
    def steering(self) -> Steering | None:
        return "hidden" if "local" in vars(self) else self.asker.steering

    @property
    def tokens(self) -> Tokens:
        replies = self._run.replies.values()
        prompt_tokens = self._meter.tokens_prompted + sum(reply.prompt_tokens for reply in replies)
        reply_tokens = self._meter.tokens_emitted + sum(reply.reply_tokens for reply in replies)
        return Tokens(prompt=prompt_tokens, reply=reply_tokens + self.asker.abandoned_tokens)

    def teach(self, kept: Collection[str]) -> None:
        """Update the priors with the attempts in a verified patch. A failure to store them is only a warning."""
        if self._task.priors and (lessons := self.shared.lessons(kept)):
            from fleet_agent.runs import priors

            try:
                priors.teach_once(self._task.priors, self.local, lessons, self._run)
            except FleetError as error:
                self._say(f"the priors were not updated: {error}")

    def judge(self) -> RewardScorer:
        task = self._task
        scorer: Scorer
        if task.server and task.reward_model in ("auto", "self"):
            scorer = ChatJudge(self.asker.chat.name, self.asker.ask)
        else:
            check_installed()
            from fleet_agent.models.local.hardware import pick_device
            from fleet_agent.models.local.judges import Classifier, load_scorer

            if task.server:
                scorer = Classifier(task.reward_model, pick_device(task.device), self._say)
            else:
                scorer = load_scorer(task.reward_model, self.local, self._say)
        self._say(f"judge: {scorer.name}")
        return RewardScorer(scorer, task.prompt, self._meter, self._run.mask)

    def _priors(self, model: "Model") -> "Priors | None":
        from fleet_agent.runs import priors

        path = self._task.priors
        return priors.for_run(path, model, self._run, self._host.priors_seen) if path else None

    def _chat(self) -> Chat:
        chat = self._connect()
        if _is_tiny(chat.billions):
            self._say(f"{chat.name} is too small to write good patches. Use a model of 7B parameters or more.")
        return chat

    def _connect(self) -> Chat:
        task = self._task
        if not task.server:
            return InProcessChat(self.local, task.context_tokens, Generation.of(task), task.parallel)
        from fleet_agent.models.servers.connect import connect
        from fleet_agent.models.servers.server import ServerOptions

        server = connect(task.server, ServerOptions.of(task), self._say, self._meter.check_deadline)
        if self._run.replies and self._run.header.model != server.name:  # its replies would be replayed as this one's
            raise InputError(f"The run began with {self._run.header.model}, and not {server.name}. Start a new run.")
        self._run.amend(model=server.name)
        self._say(f"model: {server.name} on {server.kind}, with a context of {server.context:,} tokens")
        return server
