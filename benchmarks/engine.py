"""Eight attempts at one edit: our engine against llama-server with the same GGUF file, and against an earlier commit.

Usage: python benchmarks/engine.py FILE.gguf [--server LLAMA_SERVER] [--rounds N] [--all] [--threads N] [EDITED...]

Each attempt rewrites one of the example tasks' files, at temperature 0.6. The prompt is read first and timed apart,
since an agent's forks and restarts find it in the cache. Each side runs in a process of its own. The server draws
other random numbers, so its replies differ: compare the time per token too. How soon the replies diverge is a matter of
chance, so use several rounds. --all adds the server's slower settings, and our engine at an earlier commit.
"""

import argparse
import io
import json
import os
import socket
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx2
import psutil

from fleet_agent.models.chat import Message, Request

ROOT = Path(__file__).parents[1]
ATTEMPTS, MOST_TOKENS, TEMPERATURE, END = 8, 256, 0.6, "\n```"
SERVER_SETTINGS = [  # slots, and further options. The last is the fastest
    (1, []),
    (4, ["--kv-unified"]),
    (8, ["--kv-unified"]),
    (8, ["--no-kv-unified"]),
    (8, ["--kv-unified", "--flash-attn", "off"]),  # as ours runs on a CPU
]
OURS = "ours, together"
Figures = dict[str, Any]


def requests_for(edited: Path, first_seed: int) -> list[Request]:
    """Return the attempts. The prompt has every example task, with the file to edit and its tests last."""
    tests = sorted(edited.parent.glob("test_*.py"))
    others = [path for path in sorted(ROOT.glob("tasks/**/*.py")) if path not in (*tests, edited)]
    blocks = [f"{path.name}\n```python\n{path.read_text()}```" for path in (*others, *tests, edited)]
    text = "\n\n".join([*blocks, f"The tests in {tests[0].name} fail. Fix {edited.name}, and write it out whole."])
    start = f"{edited.name}\n```python\n{edited.read_text().splitlines()[0]}"
    settings = {"most_tokens": MOST_TOKENS, "temperature": TEMPERATURE, "start": start, "until": END}
    seeds = range(first_seed, first_seed + ATTEMPTS)
    return [Request(messages=[Message(role="user", content=text)], seed=seed, **settings) for seed in seeds]


def timed(process: psutil.Process, work: Callable[[], Any]) -> tuple[Any, float, float]:
    """Return the work's result, its wall seconds, and the CPU seconds of the process."""
    wall, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
    result = work()
    return result, time.perf_counter() - wall, sum(process.cpu_times()[:2]) - cpu


def measure_engine(name: str, edited: Path, first_seed: int, is_batched: bool) -> Figures:
    from fleet_agent.models.generation import Generation
    from fleet_agent.models.in_process import InProcessChat
    from fleet_agent.models.local.loading import load

    model, requests = load(name), requests_for(edited, first_seed)
    takes_lock = not hasattr(InProcessChat, "enqueue")  # at a commit that decodes one reply at a time
    chat = InProcessChat(model, None, *[threading.Lock()] if takes_lock else [], Generation())
    prompt = model.vocabulary.chat(requests[0])[0]
    compute, passes = model.engine.compute, []

    def attempt() -> list[Any]:
        model.engine.compute = lambda work: passes.append(len(work)) or compute(work)
        for request in requests if is_batched else []:
            chat.enqueue(request, lambda _: None)
        return [chat.reply(request, lambda _: None) for request in requests]

    reading = timed(psutil.Process(), lambda: model.engine.score(prompt, [[0]]))[2]
    replies, wall, cpu = timed(psutil.Process(), attempt)
    tokens, texts = sum(reply.reply_tokens for reply in replies), [reply.text for reply in replies]
    figures = {"reading": reading, "wall": wall, "cpu": cpu, "tokens": tokens, "texts": texts}
    return figures | {"prompt": prompt, "passes": f"{len(passes)} of {sum(passes) / len(passes):.1f} tokens"}


def engine_side(source: Path, options: argparse.Namespace, edited: Path, first_seed: int, mode: str) -> Figures:
    """Measure the engine of the source tree, in a process of its own."""
    variables = os.environ | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": str(options.threads)}
    command = [sys.executable, __file__, options.model, str(edited), "--only", mode, "--seed", str(first_seed)]
    return json.loads(subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout)


@contextmanager
def llama_server(command: list[str]) -> Iterator[tuple[psutil.Process, httpx2.Client]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    client = httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=None)
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(httpx2.TransportError):
                    if client.get("/health").is_success:
                        break
                time.sleep(0.5)
            else:
                raise SystemExit(f"This ended with code {process.returncode}: {' '.join(command)}")
            yield psutil.Process(process.pid), client
        finally:
            process.terminate()


def server_side(
    options: argparse.Namespace, prompt: list[int], first_seed: int, slots: int, flags: list[str]
) -> Figures:
    """Each request asks for as many replies as there are slots, so that the server shares its prompt among them."""
    cells = slots * (len(prompt) + MOST_TOKENS + 256)
    command = [options.server, "-m", options.model, "-t", str(options.threads), "-np", str(slots), "-c", str(cells)]
    body = {"prompt": prompt, "temperature": TEMPERATURE, "top_k": 32, "top_p": 0.95, "min_p": 0, "stop": [END]}
    body["samplers"] = ["top_k", "temperature", "top_p"]  # our order. Its own gives more varied replies
    with llama_server([*command, *flags]) as (process, client):

        def ask(**more: int) -> list[Figures]:
            answer = client.post("/completion", json=body | {"id_slot": 0} | more).raise_for_status().json()
            return answer if isinstance(answer, list) else [answer]

        def attempt() -> list[Figures]:
            seeds = range(first_seed, first_seed + ATTEMPTS, slots)
            return [reply for seed in seeds for reply in ask(seed=seed, n_cmpl=slots, n_predict=MOST_TOKENS)]

        reading = timed(process, lambda: ask(n_predict=1))[2]
        replies, wall, cpu = timed(process, attempt)
    tokens, texts = sum(reply["tokens_predicted"] for reply in replies), [reply["content"] for reply in replies]
    return {"reading": reading, "wall": wall, "cpu": cpu, "tokens": tokens, "texts": texts}


def measure_round(options: argparse.Namespace, edited: Path, seed: int, before: Path) -> Iterator[tuple[str, Figures]]:
    ours = engine_side(ROOT, options, edited, seed, "together")
    yield OURS, ours
    if options.all:
        yield f"ours at {options.before}, in turn", engine_side(before, options, edited, seed, "in-turn")
    for slots, flags in SERVER_SETTINGS if options.all else SERVER_SETTINGS[-1:]:
        name = " ".join(["llama-server -np", str(slots), *flags])
        yield name, server_side(options, ours["prompt"], seed, slots, flags)


def show_round(name: str, side: Figures) -> None:
    print(
        f"  {name}: {side['wall']:.1f} s, {side['cpu']:.1f} CPU s, {side['tokens']} tokens, "
        f"{len(set(side['texts']))} different replies, passes: {side.get('passes', 'unknown')}, "
        f"prompt: {side['reading']:.1f} CPU s",
        flush=True,
    )


def show_totals(totals: dict[str, Counter[str]]) -> None:
    ours = totals[OURS]
    for name, side in totals.items():
        share = ours["cpu"] / side["cpu"]
        print(
            f"{name}: {side['cpu']:.1f} CPU s for {side['tokens']} tokens. Ours takes {share:.2f} of that, "
            f"{share * side['tokens'] / ours['tokens']:.2f} per token, "
            f"and {ours['wall'] / side['wall']:.2f} of the wall time",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("edited", nargs="*", type=Path, default=[ROOT / "tasks/ranges/ranges.py"])
    parser.add_argument("--server", default="llama-server")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0, help="of the first attempt")
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--before", default="8e8b062")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", choices=["together", "in-turn"], help="measure our engine alone, and print JSON")
    options = parser.parse_intermixed_args()
    if options.only:
        edited = options.edited[0].resolve()
        print(json.dumps(measure_engine(options.model, edited, options.seed, options.only == "together")))
        return
    archive = subprocess.run(
        ["git", "archive", options.before, "fleet_agent"], cwd=ROOT, stdout=subprocess.PIPE, check=True
    )
    with tempfile.TemporaryDirectory() as before, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(before, filter="data")
        for edited in options.edited:
            totals: dict[str, Counter[str]] = defaultdict(Counter)
            for seed in range(options.seed, options.seed + options.rounds * ATTEMPTS, ATTEMPTS):
                print(f"{edited.name}, from seed {seed}")
                for name, side in measure_round(options, edited, seed, Path(before)):
                    show_round(name, side)
                    totals[name].update({key: side[key] for key in ("wall", "cpu", "tokens")})
            show_totals(totals)


if __name__ == "__main__":
    main()
