"""Running `fix` on a real or injected bug, as a user would, and judging its patch."""

import ast
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fleet_agent.bench.cases import (
    Case,
    InjectedBug,
    OwnFix,
    RealBug,
    commit_files,
    environment,
    file_at,
    rebuild,
    sandbox_for,
)
from fleet_agent.bench.comparing import difference_from_theirs
from fleet_agent.core.baseline import Changes
from fleet_agent.core.source import Source
from fleet_agent.diagnosis.site import matches
from fleet_agent.errors import EnvironmentFault
from fleet_agent.repo.git import GitError, git
from fleet_agent.runs.records import Result
from fleet_agent.sandbox.environments.interpreter import COPY_OF
from fleet_agent.sandbox.protocol import Job

Verdict = Literal["right", "only passes", "unsolved"]
_HIDDEN = "test_fleet_agent_hidden.py"


class CaseTrial(BaseModel, frozen=True):
    problem: str
    strategy: str
    verdict: Verdict
    confidence: str | None = None
    seconds: float
    attempts: int
    screened: int = 0
    rank: int | None = None  # of the faulty function among the suspects
    generators: list[str] = []
    undoes: bool = False  # the patch reverts a file to the parent commit
    patch: str = ""
    difference: str | None = None  # from the maintainers' behaviour: empty if there is none, and None if not compared
    model: str = ""
    tokens: int = 0
    error: str | None = None


def run_case(
    case: Case, clone: Path, strategy: str, flags: Sequence[str], runs: Path, program: Path | None
) -> CaseTrial:
    """Rebuild the case, run `fix` on it, and score the result. `program` is another release to run instead."""
    with tempfile.TemporaryDirectory(prefix="fleet-agent-bench-") as scratch:
        repo = Path(scratch, case.id)
        rebuild(case, clone, repo)
        variables = {"VIRTUAL_ENV": str(environment(case)), "OMP_NUM_THREADS": "1"}
        if isinstance(case, OwnFix):
            variables[COPY_OF] = str(case.checkout)
        if program:
            command = [str(program)]
        else:  # with -E, only the tests import from PYTHONPATH. The case may be one of our own dependencies
            command = [sys.executable, "-E", "-P", "-m", "fleet_agent"]
            variables["PYTHONPATH"] = str(repo / case.pythonpath)
        command += ["fix", str(repo), "--json", "--sandbox=local", f"--strategy={strategy}", f"--out={runs}", *flags]
        done = subprocess.run(
            [*command, "--", *case.pytest_args], env=os.environ | variables, capture_output=True, check=False
        )
        try:
            result = Result.model_validate(json.loads(done.stdout))
        except ValueError as error:
            raise EnvironmentFault(
                f"{case.id}: `fix` gave no result:\n{done.stderr.decode(errors='replace')[-600:]}"
            ) from error
        if result.status == "interrupted":
            raise KeyboardInterrupt
        return score_result(case, clone, repo, result, strategy)


def score_result(case: Case, clone: Path, repo: Path, result: Result, strategy: str) -> CaseTrial:
    """Apply the result's patch to the rebuilt repository, and say whether it is right."""
    verdict: Verdict = "unsolved"
    undoes, difference = False, None
    if result.status == "solved" and result.patch:
        if isinstance(case, RealBug | InjectedBug):
            git(repo, "apply", str(result.patch))
            right = (
                passes_hidden_test(case, repo, {}) if isinstance(case, RealBug) else _restores_commit(case, clone, repo)
            )
        else:
            difference = difference_from_theirs(case, clone, repo, result.patch.read_bytes())
            right = not difference
        verdict = "right" if right else "only passes"
        undoes = isinstance(case, InjectedBug) and not right and _reverts_file(case, clone, repo)
    return CaseTrial(
        problem=case.id,
        strategy=strategy,
        verdict=verdict,
        rank=_rank(case, result) if isinstance(case, RealBug) else None,
        undoes=undoes,
        difference=difference,
        tokens=result.tokens.prompt + result.tokens.reply,
        patch=result.patch.read_bytes().decode(errors="replace") if result.patch and result.verified else "",
        **result.model_dump(include={"confidence", "seconds", "attempts", "screened", "generators", "error", "model"}),
    )


def passes_hidden_test(bug: RealBug, repo: Path, changes: Changes) -> bool:
    job = Job(
        ("-c", "/dev/null", "--rootdir", ".", "--noconftest", _HIDDEN),
        edits={**changes, _HIDDEN: bug.hidden_test.encode()},
    )
    with closing(sandbox_for(bug, repo)) as sandbox:
        return sandbox.run(job).code == 0


def _restores_commit(bug: InjectedBug, clone: Path, repo: Path) -> bool:
    """Return whether every Python file matches the real commit again, apart from layout and the order of imports."""
    wanted = commit_files(bug.commit, clone)
    changed = os.fsdecode(git(repo, "diff", "--name-only", "-z", "HEAD")).split("\0")[:-1]
    parents: Mapping[str, bytes | None] = {path: file_at(repo, "HEAD", path) for path in changed if path not in wanted}
    files = {path: content for path, content in {**wanted, **parents}.items() if content and path.endswith(".py")}
    return all(normalised(content) == normalised((repo / path).read_bytes()) for path, content in files.items())


def _reverts_file(bug: InjectedBug, clone: Path, repo: Path) -> bool:
    path = bug.spoil[0][0]
    try:
        return normalised(file_at(clone, f"{bug.commit}^", path)) == normalised((repo / path).read_bytes())
    except GitError:  # the commit added the file
        return False


def normalised(content: bytes) -> object:
    """Return a form of the file that ignores layout and the position of imports."""
    tree = Source("file.py", content).tree
    if tree is None:
        return content
    imported = set()
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            statements = [part for part in body if isinstance(part, ast.Import | ast.ImportFrom)]
            imported |= {(getattr(part, "module", ""), a.name, a.asname) for part in statements for a in part.names}
            body[:] = [part for part in body if part not in statements]
    return imported, ast.dump(tree)


def _rank(bug: RealBug, result: Result) -> int | None:
    """Return the faulty function's best rank among the suspects of any cause. Parts of a function count as one."""
    ranks = []
    for cause in result.diagnosis:
        suspects = [label.partition("::") for label in dict.fromkeys(s.partition(" (")[0] for s in cause.suspects)]
        ranks += [
            n
            for n, (path, _, name) in enumerate(suspects, 1)
            if path == bug.source_file and matches(name, bug.function)
        ]
    return min(ranks, default=None)
