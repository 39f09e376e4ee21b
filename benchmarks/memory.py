"""Peak memory and CPU time of a one-line fix in a repository with large assets, and in one with many files.

Usage: python benchmarks/memory.py PROGRAM... [--command fix|diagnose]

Each PROGRAM is a `fleet-agent`. It uses the local sandbox and no model. Memory is the proportional set size of all its
processes, the tests' included, plus what their sandboxes keep in tmpfs. Linux only.
"""

import argparse
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CODE = {
    "calc.py": b"def add(a, b):\n    return a - b\n",
    "tests/test_calc.py": b"from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n",
}


def assets() -> dict[str, bytes]:
    return {f"assets/{n}.bin": random.Random(n).randbytes(20 * 10**6) for n in range(10)}


def many_files() -> dict[str, bytes]:
    return {f"pages/{n // 100}/{n}.html": b"<p>Page %d</p>\n" % n * 50 for n in range(30_000)}


def make_repository(folder: Path, files: dict[str, bytes]) -> None:
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    settings = ["-c", "user.name=bench", "-c", "user.email=bench@localhost", "-c", "core.compression=0"]
    for arguments in (["init", "-q"], ["add", "."], ["-c", "gc.auto=0", "commit", "-qm", "Start"]):
        subprocess.run(["git", *settings, *arguments], cwd=folder, check=True)


def family(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from family(int(child))


def tmpfs_mounts(pid: int) -> dict[str, str]:
    """Return a mount point for each tmpfs that the process sees, by device."""
    rows = map(str.split, Path(f"/proc/{pid}/mountinfo").read_text().splitlines())
    return {row[2]: f"/proc/{pid}/root{row[4]}" for row in rows if row[row.index("-") + 1] == "tmpfs"}


def megabytes(pid: int) -> tuple[float, float]:
    """Return what the process and its descendants hold, and what is in the tmpfs that only they have."""
    held, stored, ours = 0, {}, tmpfs_mounts(os.getpid())
    for member in family(pid):
        with suppress(OSError, IndexError):
            held += 1024 * int(Path(f"/proc/{member}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
            for device, path in tmpfs_mounts(member).items():
                if device not in ours:
                    usage = os.statvfs(path)
                    stored[device] = (usage.f_blocks - usage.f_bfree) * usage.f_frsize
    return held / 1e6, sum(stored.values()) / 1e6


def measure(program: str, command: str, repo: Path) -> str:
    with tempfile.TemporaryDirectory() as state:
        variables = os.environ | {"FLEET_AGENT_GENERATORS": "templates", "XDG_STATE_HOME": state}
        arguments = [program, command, str(repo), "--sandbox", "local"]
        before, peak = os.times(), (0.0, 0.0)
        with subprocess.Popen(arguments, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            while run.poll() is None:
                peak = max(peak, megabytes(run.pid), key=sum)
                time.sleep(0.1)
        after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return f"exit code {run.returncode}, {sum(peak):.0f} MB ({peak[1]:.0f} in tmpfs), {cpu:.1f} s of CPU"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+")
    parser.add_argument("--command", choices=("fix", "diagnose"), default="fix")
    options = parser.parse_args()
    for name, extra in (("nothing else", dict), ("200 MB of assets", assets), ("30,000 files", many_files)):
        with tempfile.TemporaryDirectory() as folder:
            make_repository(Path(folder), CODE | extra())
            for program in options.programs:
                print(f"{name}, {program}: {measure(program, options.command, Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
