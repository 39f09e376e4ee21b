"""Seconds from the command to the model's first tested candidate, for several releases in turn.

Usage: python benchmarks/startup.py PROGRAM... [--model NAME] [--task FILE] [--rounds N]

Each PROGRAM is a `fleet-agent`. A first round, which fills the caches, is not counted.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

MARKS = ("loaded", "attempt 1/")


def seconds_to_marks(program: str, task: Path, model: str) -> list[float]:
    with tempfile.TemporaryDirectory() as runs:
        command = [program, "solve", task, "--model", model, "--sandbox", "local", "--attempts", "1", "--out", runs]
        variables, began = os.environ | {"FLEET_AGENT_GENERATORS": "model"}, time.monotonic()
        with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            lines = [(line.decode(), time.monotonic() - began) for line in process.stderr or ()]
    if not any(line.startswith(MARKS[-1]) for line, _ in lines):
        raise SystemExit("".join(line for line, _ in lines))
    return [next(seconds for line, seconds in lines if line.startswith(mark)) for mark in MARKS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--task", type=Path, default=Path(__file__).parents[1] / "tasks/pages/task.yaml")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rounds = [
        [seconds_to_marks(program, options.task, options.model) for program in options.programs]
        for _ in range(1 + options.rounds)
    ]
    for program, *times in zip(options.programs, *rounds[1:], strict=True):
        loaded, attempt = map(statistics.median, zip(*times, strict=True))
        print(f"{program}: loaded after {loaded:.1f} s, and the first attempt tested after {attempt:.1f} s")


if __name__ == "__main__":
    main()
