"""Compare FLEET with independent samples, in conversations and at equal tokens.

    python benchmarks/sampling.py                                       print the tables from sampling.csv
    python benchmarks/sampling.py --run MBPP HUMANEVALFIX --model NAME  add to that file first

Problems come in a fixed random order, two to write and then one to repair, so a run may be ended at any time. The
same command goes on from there. The search was adjusted on the first few, which only --development runs.
"""

import argparse
import csv
import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from itertools import zip_longest
from pathlib import Path
from statistics import fmean

from fleet_agent.bench.problems import Coding, Mode, read_problems
from fleet_agent.bench.replay import ReplayedChat
from fleet_agent.bench.trials import BenchSolver, Rules
from fleet_agent.models.chat import Chat, Reply, Request, Watcher
from fleet_agent.runs.observer import Observer

SAMPLES, SEEDS = 32, (0, 1)
TOKENS = 2048  # of replies, in one trial
MODES: tuple[Mode, ...] = ("write", "repair")
STRATEGIES = ("fleet", "fleet-prefixes", "fleet:1.0", "sampling", "sampling:1.0")  # the default temperature is 0.6
BASELINE = "sampling:1.0"  # goes on past the tokens until it has its samples
DEVELOPMENT = 36  # problems at the start of the order


@dataclass(frozen=True)
class Row:
    """One trial. It ends at the first program that passes."""

    mode: str
    problem: str
    seed: int
    strategy: str
    solved: int
    replies: int
    tokens: int


class TrialChat(ReplayedChat):
    """Gives sampled replies the trial's seed and temperature, and ends the trial once it has had its budget."""

    def __init__(self, chat: Chat, folder: Path, solver: "TrialSolver") -> None:
        super().__init__(chat, folder)
        self._solver = solver

    def enqueue(self, request: Request, watch: Watcher) -> bool:
        """Have every reply taken when it is awaited, so that replies are counted in the order of asking."""
        super().enqueue(self._for_trial(request), watch)
        return True

    def reply(self, request: Request, watch: Watcher) -> Reply:
        solver = self._solver
        if solver.tokens >= solver.max_tokens and solver.replies >= solver.min_replies:
            solver.meter.deadline = -math.inf
            solver.meter.check_deadline()
        reply = super().reply(self._for_trial(request), watch)
        solver.replies += 1
        solver.tokens += reply.reply_tokens
        return reply

    def _for_trial(self, request: Request) -> Request:
        if request.temperature == 0:
            return request
        seed = request.seed + 10**6 * self._solver.seed
        return request.model_copy(update={"seed": seed, "temperature": self._solver.temperature})


class TrialSolver(BenchSolver):
    def __init__(self, model: str, replies: Path) -> None:
        settings = {"model": model, "attempts": 1000, "time_limit": "36000"}
        super().__init__(Observer(), settings, Rules(share_work=True, tokens=10**9))
        self._folder = replies

    def chat(self, chat: Chat) -> Chat:
        return TrialChat(chat, self._folder, self)

    def row(self, mode: Mode, problem: Coding, seed: int, strategy: str) -> Row:
        name, _, temperature = strategy.partition(":")
        self.seed, self.temperature = seed, float(temperature) if temperature else None
        self.max_tokens, self.min_replies = TOKENS, SAMPLES if strategy == BASELINE else 0
        self.replies = self.tokens = 0
        is_solved = self.trial(problem.name, problem, name).solved_at is not None
        return Row(mode, problem.name, seed, strategy, int(is_solved), self.replies, self.tokens)


def shuffled(data: Path, mode: Mode) -> list[tuple[Mode, Coding]]:
    problems = [(mode, problem) for problem in read_problems(data, mode) if isinstance(problem, Coding)]
    random.Random(0).shuffle(problems)
    return problems


def in_order(mbpp: Path, humanevalfix: Path) -> Iterator[tuple[Mode, Coding]]:
    writing, repairs = shuffled(mbpp, "write"), shuffled(humanevalfix, "repair")
    for group in zip_longest(writing[::2], writing[1::2], repairs):
        yield from filter(None, group)


def trials(solver: TrialSolver, mode: Mode, problem: Coding, strategies: Sequence[str]) -> Iterator[Row]:
    """Every strategy starts with the same greedy reply. If that passes, there is nothing to compare."""
    for seed in SEEDS:
        for strategy in strategies:
            row = solver.row(mode, problem, seed, strategy)
            if row.solved and row.replies == 1:
                yield Row(mode, problem.name, seed, "greedy", 1, 1, row.tokens)
                return
            yield row


def read_rows(results: Path) -> list[Row]:
    lines = csv.reader(results.read_text().splitlines()[1:])
    return [Row(mode, name, int(seed), strategy, *map(int, counts)) for mode, name, seed, strategy, *counts in lines]


def run(problems: Sequence[tuple[Mode, Coding]], strategies: Sequence[str], solver: TrialSolver, results: Path) -> None:
    if not results.exists():
        results.write_text(",".join(field.name for field in fields(Row)) + "\n")
    for mode, problem in problems:
        done = {row.strategy for row in read_rows(results) if (row.mode, row.problem) == (mode, problem.name)}
        if "greedy" in done:
            continue
        rows = []
        for row in trials(solver, mode, problem, [name for name in strategies if name not in done]):
            print(*astuple(row), flush=True)
            rows.append(astuple(row))
        with results.open("a") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)


def solved(rows: Sequence[Row], tokens: float = math.inf, replies: float = math.inf) -> Counter[str]:
    """Return, for each problem, with how many seeds it was solved within these limits."""
    return Counter(row.problem for row in rows if row.solved and row.tokens <= tokens and row.replies <= replies)


def lead(ours: Counter[str], theirs: Counter[str], problems: Sequence[str]) -> str:
    """Return the difference in solved trials, with a 95% interval from resampling the problems."""
    gaps, rng = [ours[problem] - theirs[problem] for problem in problems], random.Random(0)
    sums = sorted(sum(rng.choices(gaps, k=len(gaps))) for _ in range(2000))
    return f"{sum(gaps)} ({sums[50]} to {sums[1949]})"


def report(title: str, rows: Sequence[Row]) -> None:
    by_strategy = {name: [row for row in rows if row.strategy == name] for name in STRATEGIES}
    baseline = by_strategy[BASELINE]
    problems = list(dict.fromkeys(row.problem for row in baseline))
    greedy = sum(row.strategy == "greedy" for row in rows)
    print(f"\n{title}: the greedy reply solves {greedy}, and leaves {len(problems)}")
    if not problems:
        return
    marks = [TOKENS // part for part in (8, 4, 2, 1)]
    print(f"| solved of {len(baseline)}, by tokens |", *(f"{tokens} |" for tokens in marks))
    for name, trials in by_strategy.items():
        print(f"| {name} |", *(f"{solved(trials, tokens).total()} |" for tokens in marks))

    target = solved(baseline, replies=SAMPLES)
    cost = SAMPLES * fmean(row.tokens / row.replies for row in baseline)
    third = min(TOKENS, round(cost / 3))  # FLEET has not run past TOKENS
    print(f"{SAMPLES} samples of {BASELINE} solve {target.total()}, and take {cost:.0f} tokens")
    for name in ("fleet", "fleet:1.0"):
        ours = solved(by_strategy[name], third)
        print(f"{name} solves {ours.total()} in {third} tokens, a lead of {lead(ours, target, problems)}")
    for name in STRATEGIES[1:]:
        gaps = (lead(solved(by_strategy["fleet"], n), solved(by_strategy[name], n), problems) for n in marks)
        print(f"| fleet's lead over {name} |", *(f"{gap} |" for gap in gaps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs=2, type=Path, metavar=("MBPP", "HUMANEVALFIX"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--results", type=Path, default=Path(__file__).with_suffix(".csv"))
    parser.add_argument("--replies", type=Path, default=Path("replies"), help="where the model's replies are kept")
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=STRATEGIES)
    parser.add_argument("--development", action="store_true")
    arguments = parser.parse_args()
    if arguments.run:
        problems = list(in_order(*arguments.run))
        problems = problems[:DEVELOPMENT] if arguments.development else problems[DEVELOPMENT:]
        run(problems, arguments.strategies, TrialSolver(arguments.model, arguments.replies), arguments.results)
    rows = read_rows(arguments.results)
    for mode in MODES:
        report(mode, [row for row in rows if row.mode == mode])
    report("all", rows)


if __name__ == "__main__":
    main()
