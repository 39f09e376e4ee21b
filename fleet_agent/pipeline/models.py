"""A run's model, in this process or behind a server. Nothing is loaded or connected until it is needed."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from fleet_agent.config.task import Task
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.meter import Meter
from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.judge.untested.reward_model import RewardScorer
from fleet_agent.models.asker import Asker
from fleet_agent.models.chat import Chat, Steering, is_capable
from fleet_agent.models.in_process import InProcessChat
from fleet_agent.models.judge import ChatJudge
from fleet_agent.repairs.small_model.surprise import surprises
from fleet_agent.runs.observer import Observer
from fleet_agent.runs.records import Tokens
from fleet_agent.runs.store import Run

if TYPE_CHECKING:
    from fleet_agent.models.local.judges import Scorer
    from fleet_agent.models.local.loading import Model

LEADING = 1e5  # a share that puts the conversation before every template, and after the fixes that an error spells out
_TINY = 1.0  # billions of parameters, below which a model cannot hold a conversation about code


class RunModel:
    def __init__(
        self,
        task: Task,
        run: Run,
        load: Callable[[], "Model"],
        wrap: Callable[[Chat], Chat],
        meter: Meter,
        observer: Observer,
    ) -> None:
        self._task, self._run, self._load, self._meter, self._say = task, run, load, meter, observer.say
        self._lock = threading.Lock()
        self.asker = Asker(lambda: wrap(self._chat()), run, meter, observer.tokens)
        self.warnings: list[str] = []  # for the result

    @cached_property
    def local(self) -> "Model":
        """The model in this process."""
        model, header = self._load(), self._run.header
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
        """Whether a model that can review a patch is in use already. One whose size is not known is taken to be."""
        return self.asker.steering is not None and is_capable(self.asker.chat.billions)

    def too_small(self) -> str:
        """Return the start of a sentence if the model cannot hold a conversation about code."""
        chat = self.asker.chat
        return (
            f"{chat.name}, with {chat.billions:.1f}B parameters, is too small"
            if (chat.billions or _TINY) < _TINY
            else ""
        )

    def share_beside_infill(self) -> float:
        """Return the conversation's weight, where the arms that fill in spans weigh 1 together."""
        if "local" not in vars(self) or self.local.billions < _TINY:
            return 0.0
        return LEADING if is_capable(self.local.billions) else 1.0

    @property
    def steering(self) -> Steering | None:
        return "hidden" if "local" in vars(self) else self.asker.steering

    @property
    def tokens(self) -> Tokens:
        replies = self._run.replies.values()
        return Tokens(
            prompt=self._meter.tokens_prompted + sum(reply.prompt_tokens for reply in replies),
            reply=self._meter.tokens_emitted
            + self.asker.abandoned_tokens
            + sum(reply.reply_tokens for reply in replies),
        )

    def read(self, candidates: Sequence[Candidate]) -> list[float]:
        """Return how unnatural each reads. A model that is busy or cannot be had costs no patch, and is not asked."""
        if self._lock.acquire(blocking=False):
            try:
                return surprises(self.local, candidates)
            except EnvironmentFault as error:
                self._say(f"choosing without the model: {str(error).splitlines()[0]}")
            finally:
                self._lock.release()
        return [0.0] * len(candidates)

    def judge(self) -> RewardScorer:
        task = self._task
        scorer: Scorer
        if task.server and task.reward_model in ("auto", "self"):
            scorer = ChatJudge(self.asker.chat.name, self.asker.ask)
        else:
            from fleet_agent.models.local.hardware import pick_device
            from fleet_agent.models.local.judges import Classifier, load_scorer

            if task.server:
                scorer = Classifier(task.reward_model, pick_device(task.device), self._say)
            else:
                scorer = load_scorer(task.reward_model, self.local, self._say)
        self._say(f"judge: {scorer.name}")
        return RewardScorer(scorer, task.prompt, self._meter)

    def _chat(self) -> Chat:
        chat = self._connect()
        if (chat.billions or _TINY) < _TINY:
            self._say(f"{chat.name} is too small to write whole edits well. One of 7B parameters or more can")
        return chat

    def _connect(self) -> Chat:
        task = self._task
        if not task.server:
            return InProcessChat(self.local, task.context_tokens, self._lock)
        from fleet_agent.models.servers.connect import connect
        from fleet_agent.models.servers.server import Wishes

        server = connect(task.server, Wishes.of(task), self._say, self._meter.check_deadline)
        if self._run.replies and self._run.header.model != server.name:  # its replies would be replayed as this one's
            raise InputError(f"The run began with {self._run.header.model}, and not {server.name}. Start a new run.")
        self._run.amend(model=server.name)
        self._say(f"model: {server.name} on {server.kind}, with a context of {server.context:,} tokens")
        return server
