"""Repositories as people have them, and the limits on their size."""

import os
import resource
import subprocess
from functools import partial

import pytest

import fleet_agent
from tests.support import CALC, COMMAND, FIX, committed, git

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


def sparse(path, size):
    path.touch()
    os.truncate(path, size)


def fixed(folder, path="calc.py"):
    result = fleet_agent.fix(folder)
    assert result.status == "solved", result
    git(folder, "apply", result.patch)
    assert b"return a + b" in (folder / path).read_bytes()
    return result


def test_no_commits(repo, script):
    script(FIX)
    git(folder := repo(CALC), "init", "--quiet")
    fixed(folder)


def test_a_fault_inside_a_submodule(repo, script):
    script(FIX)
    library = committed(repo({"calc.py": CALC["calc.py"]}, "library"))
    folder = committed(repo({"test_calc.py": CALC["test_calc.py"].replace("from calc", "from vendor.calc")}))
    git(folder, "-c", "protocol.file.allow=always", "submodule", "add", library, "vendor")
    git(folder, "commit", "--quiet", "--message=Add a submodule")
    fixed(folder, "vendor/calc.py")


def test_lfs_pointers_a_huge_binary_and_latin_1(repo, script):
    script(FIX)
    latin = b"# -*- coding: latin-1 -*-\n# caf\xe9\n" + CALC["calc.py"].encode()
    attributes = "*.bin filter=lfs diff=lfs merge=lfs -text\ngenerated.py filter=lfs\n"
    pointers = {"weights.bin": LFS_POINTER, "generated.py": LFS_POINTER, ".gitattributes": attributes}
    folder = committed(repo(CALC | pointers | {"calc.py": latin}))
    sparse(folder / "dump.raw", 2**36)
    assert fixed(folder).warnings == ["left out dump.raw: it is over 64 MiB"]
    assert (folder / "calc.py").read_bytes() == latin.replace(b"a - b", b"a + b")


def test_an_edit_cannot_follow_a_link_out(repo, script):
    script(FIX)
    outside, folder = repo(CALC, "outside"), repo({"test_calc.py": CALC["test_calc.py"]})
    (folder / "calc.py").symlink_to(outside / "calc.py")
    (folder / "door").symlink_to(outside)
    for path in ("calc.py", "door/calc.py", "door/new.py"):
        result = fleet_agent.fix(folder, files=path, apply=True)
        assert result.exit_code == 2 and "outside the repository" in result.error


def test_a_machine_without_git(repo):
    done = subprocess.run([*COMMAND, "fix", repo(CALC)], env=os.environ | {"PATH": ""}, capture_output=True, text=True)
    assert done.returncode == 3 and "git is not installed" in done.stderr


@pytest.mark.parametrize("text", ["project = 1", "tool = 1", "[project]\ndependencies = [1]", "[project"])
def test_a_malformed_pyproject_is_named(repo, text):
    result = fleet_agent.fix(repo(CALC | {"pyproject.toml": text}))
    assert result.exit_code == 2 and "pyproject.toml" in result.error


def aliases(folder):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    (folder / "task.yaml").write_text("\n".join(["a0: &a0 x", *levels]))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: sparse(folder / "task.yaml", 2**36), "1 MiB at most"),
        (aliases, "with aliases expanded"),
        (lambda folder: [sparse(folder / f"{n}.raw", 60 * 2**20) for n in range(40)], "over 1 GiB"),
        (lambda folder: sparse(folder / "calc.py", 2**36), "too large"),
    ],
)
def test_past_a_limit_it_refuses_within_a_cap_on_memory_and_cpu_time(repo, spoil, cause):
    def cap():
        for kind, most in ((resource.RLIMIT_DATA, 400 * 2**20), (resource.RLIMIT_CPU, 20)):
            resource.setrlimit(kind, (most, most))

    spoil(folder := repo(CALC | {"task.yaml": "tests: []\nfiles: calc.py"}))
    run = partial(subprocess.run, capture_output=True, text=True, preexec_fn=cap)
    done = run([*COMMAND, "solve", folder / "task.yaml"])
    assert done.returncode == 2 and cause in done.stderr
