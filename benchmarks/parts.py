"""The costs that docs/performance.md gives for single parts.

Usage: python benchmarks/parts.py dsu | sandbox | growth
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import psutil

from fleet_agent.bench.memory import peak_memory
from fleet_agent.core.files import File
from fleet_agent.delivery.deliver import Delivery
from fleet_agent.pipeline import intake
from fleet_agent.pipeline.solver import Solver
from fleet_agent.runs.observer import Observer
from fleet_agent.runs.records import Attempt
from fleet_agent.sandbox import engine
from fleet_agent.sandbox.container import DockerSandbox
from fleet_agent.sandbox.environments.base_image import DEFAULT_IMAGE
from fleet_agent.sandbox.protocol import Job, Project

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLE = """def merge(ranges):
    merged = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged
"""


def median_ms(work: Callable[[], object], times: int) -> float:
    took = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        took.append(time.perf_counter() - began)
    return round(1000 * statistics.median(took), 2)


def dsu(folder: Path) -> None:
    import numpy as np

    from fleet_agent.search import VectorDSU

    states, vectors = VectorDSU(0.9), np.random.default_rng(0).standard_normal((10_000, 1024), np.float32)
    states.restore(vectors, [1] * len(vectors))
    print(f"a look-up among {len(states)} states: {median_ms(lambda: states.find(vectors[77]), 300)} ms")


def sandbox(folder: Path) -> None:
    test = "def test_one(): assert 1"
    script = f"cd /tmp && echo '{test}' > test_one.py && python3 -m pytest -q"
    cold = ["docker", "run", "--rm", "--network=none", DEFAULT_IMAGE, "sh", "-c", script]
    print(f"docker run: {median_ms(lambda: subprocess.run(cold, check=True, capture_output=True), 7)} ms")
    project = Project({"test_one.py": File(0o100644, test.encode())})
    with closing(DockerSandbox(project, engine.connect(), DEFAULT_IMAGE)) as warm:
        assert warm.run(Job()).outcomes["test_one.py::test_one"].passed
        print(f"warm container: {median_ms(lambda: warm.run(Job()), 21)} ms")


def growth(folder: Path) -> None:
    """One search of 1,000 attempts in Docker, for a test that nothing passes."""
    (folder / "ranges.py").write_text(SAMPLE)
    (folder / "test_it.py").write_text(
        "from ranges import merge\ndef test_it(): assert merge([(1, 2), (2, 3)]) == 'no' == 'yes'"
    )
    client, me = engine.connect(), psutil.Process()

    def containers() -> int:
        return len(client.containers.list(all=True, filters={"label": engine.LABEL}))

    class Watcher(Observer):
        def attempt(self, attempt: Attempt, budget: int, failing: int) -> None:
            if attempt.number in (10, 30, 100, 300, 600, 1000):
                held = f"{me.memory_info().rss / 1e9:.2f} GB, peak {peak_memory() / 1e9:.2f} GB"
                print(
                    f"{attempt.number}: {attempt.seconds:.0f} s, {held}, {me.num_fds()} open, {containers()} containers"
                )

    settings = {
        "model": MODEL,
        "generators": "model",
        "attempts": 1000,
        "sandbox": "docker",
        "files": "ranges.py::merge",
    }
    result = Solver(Watcher()).solve(intake.repo_context(folder, [], settings), Delivery(folder / "runs"))
    print(f"{result.status} after {result.attempts}: {me.num_fds()} files, {containers()} containers")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"dsu": dsu, "sandbox": sandbox, "growth": growth}[sys.argv[1]](Path(scratch))
