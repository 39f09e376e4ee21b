"""Eight forks of a long prompt: our engine against transformers, or for a GGUF file, against llama-server.

Usage: python benchmarks/forks.py MODEL [--server LLAMA_SERVER] [--prompt 4000] [--reply 32] [--rounds 1]

Each fork starts with a token of its own and goes on greedily. Both sides start with an empty cache and the same
threads. Drafts are off. CPU seconds are given too, since they change less than the clock's on a busy machine.
"""

import argparse
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import httpx2
import psutil
import torch

from fleet_agent.models.backend import Reply
from fleet_agent.models.local.engine import Engine
from fleet_agent.models.local.opening import open_model, placement
from fleet_agent.models.local.weights import is_gguf, locate

FORKS = 8
Decode = Callable[[list[int], list[int], int], list[list[int]]]  # a prompt, each fork's first token, the reply's length


def ours(engine: Engine, at_once: bool) -> Decode:
    def decode(prompt: list[int], firsts: list[int], length: int) -> list[list[int]]:
        engine.forget()
        replies = [Reply(prompt, lambda tokens: len(tokens) > length, [first]) for first in firsts]
        for group in [replies] if at_once else [[reply] for reply in replies]:
            engine.generate(group)
        return [reply.tokens[1:] for reply in replies]

    return decode


def generate(module: Any) -> Decode:
    def decode(prompt: list[int], firsts: list[int], length: int) -> list[list[int]]:
        options = {"max_new_tokens": length, "do_sample": False, "eos_token_id": None, "repetition_penalty": 1.0}
        inputs = (torch.tensor([[*prompt, first]], device=module.device) for first in firsts)
        return [module.generate(tokens, **options)[0, -length:].tolist() for tokens in inputs]

    return decode


@contextmanager
def llama_server(program: str, path: Path, cells: int, device: torch.device) -> Iterator[Decode]:
    """One slot, whose cache each fork after the first takes its prompt from."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = {"-m": path, "-c": cells, "-np": 1, "-t": torch.get_num_threads(), "--host": "127.0.0.1", "--port": port}
    options["-ngl"] = 0 if device.type == "cpu" else 999
    session, address = httpx2.Client(trust_env=False, timeout=None), f"http://127.0.0.1:{port}"

    def ask(prompt: list[int], length: int, is_cached: bool) -> list[int]:
        body = {"prompt": prompt, "n_predict": length, "cache_prompt": is_cached, "return_tokens": True}
        (
            answer := session.post(f"{address}/completion", json=body | {"top_k": 1, "ignore_eos": True})
        ).raise_for_status()
        return answer.json()["tokens"]

    command = [program, *(str(part) for pair in options.items() for part in pair)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(600):
                with suppress(httpx2.TransportError):
                    if process.poll() is not None or session.get(f"{address}/health").is_success:
                        break
                time.sleep(0.5)
            yield lambda prompt, firsts, length: [ask([*prompt, t], length, n > 0) for n, t in enumerate(firsts)]
        finally:
            process.terminate()


def clocks() -> tuple[float, float]:
    """Return the time, and the CPU seconds of this process and its children."""
    own = psutil.Process()
    return time.perf_counter(), sum(sum(process.cpu_times()[:2]) for process in (own, *own.children()))


def compare(engine: Engine, name: str, peer: Decode, prompt: list[int], length: int, rounds: int = 1) -> None:
    """Print each side's best round."""
    sides = {name: peer, "ours, one fork at a time": ours(engine, False), "ours, all at once": ours(engine, True)}
    firsts, best, replies = list(range(100, 100 + FORKS)), {}, {}
    drafts, engine.drafting = engine.drafting, False
    for decode in sides.values():
        decode(prompt[:40], firsts[:2], 16)
    for side, decode in list(sides.items()) * rounds:
        began = clocks()
        replies[side] = decode(prompt, firsts, length)
        taken = [after - before for before, after in zip(began, clocks(), strict=True)]
        best[side] = list(map(min, taken, best.get(side, taken)))
    engine.drafting = drafts
    for side, (wall, cpu) in best.items():
        same = sum(one == other for one, other in zip(replies[side], replies[name], strict=True))
        shares = wall / best[name][0], cpu / max(best[name][1], 0.01)
        print(f"{side}: {wall:.1f} s ({shares[0]:.2f}x), {cpu:.1f} CPU s ({shares[1]:.2f}x), {same} replies the same")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--server", default="llama-server")
    parser.add_argument("--device", default="auto")
    for flag, default in {"--prompt": 4000, "--reply": 32, "--rounds": 1}.items():
        parser.add_argument(flag, type=int, default=default)
    options = parser.parse_args()
    path, (device, precision) = locate(options.model, print)[0], placement(options.model, options.device, "auto")
    network, tokenizer, precision = open_model(options.model, path, device, precision)
    code = "".join(file.read_text() for file in sorted(Path(__file__).parent.glob("*.py")))
    prompt = tokenizer.encode(code)[: options.prompt]
    if is_gguf(options.model):
        name, peer = "llama-server", llama_server(options.server, path, len(prompt) + options.reply + 256, device)
    else:
        from fleet_agent.models.local.pretrained import load_module

        plain = load_module(path, device, "float32" if precision == "packed" else precision)
        name, peer = "generate", nullcontext(generate(plain))
    print(f"{len(prompt)} tokens on {device} ({precision}), {torch.get_num_threads()} threads")
    with peer as decode:
        compare(
            Engine(network, network.passes(), network.layers[-1]), name, decode, prompt, options.reply, options.rounds
        )


if __name__ == "__main__":
    main()
