"""Running one strategy on one problem, with the real solver."""

import math
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from pydantic import BaseModel

from fleet_agent.bench.memory import peak_memory, reset_peak_memory
from fleet_agent.bench.picks import Attempts, Picks, RecordingProposer, score_picks
from fleet_agent.bench.problems import Problem
from fleet_agent.bench.replay import ReplayedChat
from fleet_agent.config.task import StrategyName, Task
from fleet_agent.delivery.deliver import Delivery
from fleet_agent.errors import EnvironmentFault, FleetError, InputError
from fleet_agent.models.chat import Chat
from fleet_agent.pipeline import intake
from fleet_agent.pipeline.machine import Machine
from fleet_agent.pipeline.solver import Solver
from fleet_agent.runs.observer import Observer
from fleet_agent.runs.records import Result

if TYPE_CHECKING:
    from fleet_agent.models.local.loading import Model
    from fleet_agent.repairs.small_model.proposal import Strategy

CONVERSATION_STRATEGIES = (*get_args(StrategyName), "fleet-seeds")
STRATEGY_NAMES = (*CONVERSATION_STRATEGIES, "reference", "fleet-no-reward")
_TEST_SECONDS, _WARM_UP_PASSES = 1.0, 26


class Trial(BaseModel, frozen=True):
    problem: str
    strategy: str
    solved_at: int | None
    attempts: int
    seconds: float
    passes: int
    tokens_emitted: int
    tokens_computed: int
    repeats: int
    unusable: int
    peak_memory: int
    time: dict[str, float]
    picks: Picks | None = None


def check_strategy(name: str) -> None:
    kind, _, temperature = name.partition(":")
    with suppress(ValueError):
        if kind == "sampling" and 0 < float(temperature) <= 10:
            return
    if name not in STRATEGY_NAMES:
        raise InputError(
            f"Unknown strategy {name!r}. Choose from: {', '.join(STRATEGY_NAMES)} or sampling:TEMPERATURE."
        )
    if name == "reference" and not find_spec("fleet"):
        raise EnvironmentFault("The `reference` strategy needs the bench extra: pip install '.[bench]' in the clone.")


@dataclass(frozen=True)
class Rules:
    """How trials are run. All but `replies` are flags of `bench`."""

    orm: bool = False  # hide the tests, and score attempts with a reward model
    keep_going: bool = False
    share_work: bool = False
    tokens: int | None = None  # if set, the model works as an agent, and may write this many tokens for each problem
    replies: Path | None = None  # the folder that caches the agent's replies


class _TokenLimit(Observer):
    """Ends the search, as a time limit would, once the replies have used up their tokens."""

    def __init__(self, solver: Solver, limit: int) -> None:
        self._solver, self._left = solver, limit

    def tokens(self, count: int) -> None:
        self._left -= count
        if count and self._left < 0:
            self._solver.meter.deadline = -math.inf


def _error_of(problem: str, result: Result) -> FleetError:
    """Return the result's error. A crash's traceback is included, since its run folder is about to be deleted."""
    message = f"{problem}: {result.error}"
    if result.run_dir and (crash := result.run_dir / "traceback.txt").exists():
        message = message.replace(str(crash), "this traceback") + "\n" + crash.read_text(errors="replace")
    return InputError(message) if result.exit_code == InputError.exit_code else EnvironmentFault(message)


class BenchSolver(Solver):
    """A solver that also accepts the strategies that only `bench` has."""

    def __init__(
        self, observer: Observer, settings: Mapping[str, Any], rules: Rules, machine: Machine | None = None
    ) -> None:
        super().__init__(machine=machine)
        self._settings = {"generators": "model", "min_confidence": "low", **settings}
        self._rules, self._progress = rules, observer
        self._strategy, self._problem = "", ""
        self.may_converse = rules.tokens is not None
        if self.may_converse:
            self._settings["generators"], self.max_wasted = "conversation", 10**6  # only the tokens end a trial
        if rules.keep_going:  # so that every strategy makes the same number of attempts
            self.min_reward = math.inf
        elif rules.tokens:  # no partial fix is kept, so the prompt stays the same
            self.min_reward = 1.0
        self._keep_work = False
        self._reference_network: Any = None
        self._warm: Model | None = None
        self._attempts: Attempts = []

    def trial(self, name: str, problem: Problem, strategy: str) -> Trial:
        self._keep_work = self._rules.share_work and self._problem == name
        self._strategy, self._problem, self._attempts = strategy, name, []
        with tempfile.TemporaryDirectory(prefix="fleet-agent-bench-") as folder:
            settings = self._settings | ({"strategy": strategy.removesuffix("-seeds")} if self.may_converse else {})
            tested = intake.task_context(self._write_task(problem, Path(folder, "tested")), settings)
            context = tested
            if self._rules.orm:
                context = intake.task_context(
                    self._write_task(problem, Path(folder, "untested"), hide_tests=True), self._settings
                )
            if not context.task.server:
                self._warm_up(context.task)
            self.observer = _TokenLimit(self, self._rules.tokens) if self._rules.tokens else Observer()
            reset_peak_memory()
            result = self.solve(context, Delivery(Path(folder, "runs")))
            if result.error:
                raise _error_of(name, result)
            peak, picks = peak_memory(), None
            solved_at = max(result.kept, default=result.attempts) if result.exit_code == 0 else None
            if self._rules.orm:
                solved_at, picks = score_picks(
                    tested.task, self.machine.sandboxes(tested, lambda _: None), self._attempts, result
                )
            elif self._rules.keep_going:
                solved_at = next((n for n, (_, v) in enumerate(self._attempts, 1) if v.reward == 1), None)
        return Trial(
            problem=name,
            strategy=strategy,
            solved_at=solved_at,
            attempts=result.attempts,
            seconds=result.seconds,
            passes=self.meter.passes,
            tokens_emitted=result.tokens.reply,
            tokens_computed=self.meter.tokens_computed,
            repeats=self.meter.repeats,
            unusable=self.meter.unusable,
            peak_memory=peak,
            time={**self.meter.seconds, "model": result.timings.model} if tested.task.server else self.meter.seconds,
            picks=picks,
        )

    def chat(self, chat: Chat) -> Chat:
        folder = self._rules.replies
        return ReplayedChat(chat, folder, hides_tokens=self._strategy == "fleet-seeds") if folder else chat

    def reset(self, model: "Model") -> None:
        if not self._keep_work:
            super().reset(model)

    def strategy(self, task: Task) -> "Strategy":
        from fleet_agent.bench.reference import Reference
        from fleet_agent.repairs.small_model.fleet import Fleet
        from fleet_agent.repairs.small_model.sampling import TEMPERATURE, Sampling
        from fleet_agent.repairs.small_model.strategies import STRATEGIES

        known: dict[str, Strategy] = STRATEGIES | {
            "reference": partial(Reference, network=self._reference_network),
            "fleet-no-reward": partial(Fleet, rewards=False),
            "sampling": partial(Sampling, temperature=float(self._strategy.partition(":")[2] or TEMPERATURE)),
        }
        return self.watched(known[self._strategy.partition(":")[0]])

    def watched(self, strategy: "Strategy") -> "Strategy":
        return lambda prompt: RecordingProposer(strategy(prompt), self._attempts)

    def _warm_up(self, task: Task) -> None:
        """Load the model, so that loading does not count in a trial's time."""
        self.observer = self._progress  # show the loading, but not each attempt
        model, self.observer = self.model(task), Observer()
        if model is not self._warm:  # weights are packed after the first few passes
            for token in range(_WARM_UP_PASSES):
                model.engine.score([token], [[0]])
            model.engine.forget()
            self._warm = model
        if self._strategy == "reference" and self._reference_network is None:
            from fleet_agent.models.local.pretrained import load_module

            precision = model.identity.precision
            if model.network is None or precision == "gguf":
                raise InputError("--strategy reference runs on transformers, so it cannot use a GGUF model.")
            self._reference_network = load_module(
                model.path, model.network.device, "float32" if precision == "packed" else precision
            )

    def _write_task(self, problem: Problem, folder: Path, hide_tests: bool = False) -> Path | dict[str, Any]:
        if isinstance(problem, Path):
            if hide_tests:
                raise InputError("--reward orm needs a data set: a task folder's tests cannot be hidden.")
            return problem
        folder.mkdir()
        for name, text in problem.files.items():
            if not (hide_tests and name in problem.task["tests"]):
                (folder / name).write_text(text, encoding="utf-8", errors="backslashreplace")
        task = {**problem.task, "repo": folder, "sandbox": {"timeout": _TEST_SECONDS}}
        if hide_tests:
            task |= {"tests": None, "prompt": task["prompt"] or "Do what the docstring says."}
        return task
