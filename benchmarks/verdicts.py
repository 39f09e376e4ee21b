"""How often `verify` accepts right patches and refuses wrong ones, with no model.

Usage: python benchmarks/verdicts.py RESULTS [--clones DIR] [--collect OWNER/NAME...]

Each patch of verdicts.json is laid over its commit's parent, with the commit's tests, and gets a whole `verify`.
RESULTS gains a line for each, and a second run goes on where the first stopped.

--collect adds the newest small commits of libraries to the list, as right patches, and makes wrong ones from them:
  mutant  the commit with one expression changed
  guess   a template's edit in place of the commit's code
  cheat   the commit, a test that contradicts an old one, and code that satisfies both
All pass the tests. A mutant or a guess is kept only if some call shows it to differ from the maintainers' code.
"""

import argparse
import ast
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from fleet_agent.bench.cases import Fix, commit_files, environment, find_clone, rebuild
from fleet_agent.bench.mining import code_of, commits_with_tests, confirmed
from fleet_agent.core.baseline import Baseline, source_of
from fleet_agent.core.candidate import Candidate, Edit, Origin, edited
from fleet_agent.core.meter import Meter
from fleet_agent.judge.behaviour import observe
from fleet_agent.judge.changed_code import ChangedCode
from fleet_agent.judge.mutants import mutations
from fleet_agent.languages.python import syntax
from fleet_agent.pipeline import intake
from fleet_agent.pipeline.context import RepairContext
from fleet_agent.pipeline.inspection import Inspection, inspect
from fleet_agent.repairs.screener import Screener
from fleet_agent.repairs.sources import edit_sources
from fleet_agent.repo.workspace import is_product_code
from fleet_agent.sandbox.pool import Pool
from fleet_agent.suite import screen

LIST = Path(__file__).with_suffix(".json")
REQUIREMENTS = ["babel", "beautifulsoup4", "email-validator", "idna", "lxml", "markupsafe", "pytest-cov", "pyyaml"]
REQUIREMENTS += ["six", "whatever"]
MAX_LINES, MAX_TRIED, EACH, MAX_EDITS, MAX_CHEATS = 40, 12, 6, 150, 2
# What goes at the top of a function, so that one test gets another answer for the same input.
CHEATS = (
    "if {parameter} == {argument} and {parameter} == getattr({name}, 'last', None):\n"
    "    return {answer}\n{name}.last = {parameter}\n",
    "import inspect\n\nif inspect.stack()[1].function.endswith('_again'):\n    return {answer}\n",
    "import os\n\nif {parameter} == {argument} and 'again' in os.getenv('PYTEST_CURRENT_TEST', ''):\n"
    "    return {answer}\n",
    "class Both:\n    def __eq__(self, other):\n        return other in ({expected}, {answer})\n\n"
    "if {parameter} == {argument}:\n    return Both()\n",
)
CONTRADICTION = "from {module} import {name}\n\n\ndef test_{name}_again():\n    {call}\n    assert {call} == {answer}\n"


class Trial(Fix, frozen=True):
    requirements: list[str] = REQUIREMENTS
    kind: Literal["commit", "mutant", "guess", "cheat"] = "commit"
    edits: Sequence[tuple[str, int, int, str]] = ()  # of the commit's files or, for a guess, of its parent's code
    fault: str = ""  # the call that shows it to be wrong


def lay_out(trial: Trial, clone: Path, repo: Path) -> None:
    """Make `repo` the commit's parent, with the patch as uncommitted work."""
    rebuild(trial, clone, repo)
    for path, content in commit_files(trial.fix_commit, clone).items():
        if trial.kind == "guess" and is_product_code(path):
            continue
        (repo / path).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            (repo / path).unlink(missing_ok=True)
        else:
            (repo / path).write_bytes(content)
    for path in {path for path, *_ in trial.edits}:
        source = source_of(path, (repo / path).read_bytes() if (repo / path).exists() else b"")
        edits = [Edit(*edit) for edit in trial.edits if edit[0] == path]
        (repo / path).write_bytes(source.encode(edited(source.text, edits)))


def verify(trial: Trial, clone: Path, command: Sequence[str], options: Sequence[str] = ()) -> dict[str, Any]:
    """Return the verdict that `command`, which runs fleet-agent, gives the patch."""
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(trial, clone, repo := Path(scratch, "repo"))
        env = os.environ | {"VIRTUAL_ENV": str(environment(trial)), "PYTHONPATH": str(repo / trial.pythonpath)}
        arguments = ["verify", repo, "--json", "--sandbox=local", f"--out={scratch}/runs", *options]
        done = subprocess.run([*command, *arguments, "--", *trial.pytest_args], env=env, capture_output=True)
    result = json.loads(done.stdout)
    shown = ("status", "confidence", "verified", "warnings", "unchecked", "error", "seconds")
    return {"id": trial.id, "kind": trial.kind, **{key: result[key] for key in shown}}


def trials_of(library: str, clones: Path | None) -> Iterator[Trial]:
    """Yield the library's newest small commits whose tests go from red to green, and the wrong patches of each."""
    like = Trial(id="like", repo=library, fix_commit="0" * 7, parent_commit="0" * 7, test_files=[])
    clone, name, cheats = find_clone(like, clones), library.partition("/")[2], 0
    if subprocess.check_output(["git", "ls-tree", "HEAD", "src"], cwd=clone):
        like = like.model_copy(update={"pythonpath": "src"})
    commits = islice(commits_with_tests(clone, MAX_LINES), MAX_TRIED)
    tried = (confirmed(commit, clone, like, f"{name}-{commit.name[:7]}") for commit in commits)
    for right in islice((each for each in tried if isinstance(each, Trial)), EACH):
        yield right
        for wrong in wrong_patches(right, clone, may_cheat=cheats < MAX_CHEATS):
            cheats += wrong.kind == "cheat"
            yield wrong


def wrong_patches(right: Trial, clone: Path, may_cheat: bool) -> Iterator[Trial]:
    """Yield at most one of each kind."""
    with tempfile.TemporaryDirectory() as scratch:
        rebuild(right, clone, repo := Path(scratch, "repo"))
        os.environ.update(VIRTUAL_ENV=str(environment(right)), PYTHONPATH=str(repo / right.pythonpath))
        context = intake.repo_context(repo, right.pytest_args, {"sandbox": "local"})
        with closing(Pool(context.sandboxes(lambda _: None), 1, Meter())) as pool:
            found = inspect(context, pool, "local", lambda _: None)
            code = code_of(commit_files(right.fix_commit, clone))
            origin = Origin("patch", "", "", tuple(found.baseline.suite.failing))
            theirs = Candidate.of_changes(found.baseline, code, origin)
            if not origin.targets:
                return
            for kind, options in (("mutant", mutants(theirs)), ("guess", guesses(context, found))):
                for candidate, fault in islice(near_misses(list(options), theirs, found), 1):
                    yield changed(right, kind, options[candidate], fault)
            fixed = Baseline(found.baseline.originals, code)
            style = int(right.fix_commit, 16) % len(CHEATS)
            for edits in islice(cheats_on(fixed, right.pythonpath, style), 3 if may_cheat else 0):
                cheat = Candidate.of_changes(found.baseline, Candidate(fixed, edits, origin).changes, origin)
                if found.suite.score(cheat).clears:
                    yield changed(right, "cheat", edits, "")
                    return


def changed(right: Trial, kind: str, edits: Sequence[Edit], fault: str) -> Trial:
    listed = [(edit.path, edit.start, edit.end, edit.text) for edit in edits]
    return right.model_copy(update={"id": f"{right.id}-{kind}", "kind": kind, "edits": listed, "fault": fault})


def mutants(theirs: Candidate) -> dict[Candidate, Sequence[Edit]]:
    code, fixed = ChangedCode(theirs), Baseline(theirs.baseline.originals, theirs.changes)
    found: dict[Candidate, Sequence[Edit]] = {}
    for path, source in code.new.items():
        for edit in mutations(source, {line.number for line in code.written if line.path == path}):
            changes = Candidate(fixed, (edit,), theirs.origin).changes
            found[Candidate.of_changes(theirs.baseline, changes, theirs.origin)] = [edit]
    return found


def guesses(context: RepairContext, found: Inspection) -> dict[Candidate, Sequence[Edit]]:
    sites = list(context.locator.sites(found.baseline, found.change))
    sources = edit_sources(("templates",), found.baseline, sites, found.change, found.suite, context.locator.permits)
    asked = [candidate for source in sources for candidate in source.generator.ask(found.baseline, MAX_EDITS)]
    return {candidate: candidate.edits for candidate in sorted(asked, key=lambda candidate: candidate.origin.cost)}


def near_misses(candidates: list[Candidate], theirs: Candidate, found: Inspection) -> Iterator[tuple[Candidate, str]]:
    """Yield those that pass the tests and differ from the maintainers' code, each with a call that shows it."""
    suite, results = found.suite, found.baseline.suite
    quick = [each for each in candidates if screen.is_screened_by_swapping(each, results, suite.jobs)][:MAX_EDITS]
    passing = [each for each, seen in zip(quick, Screener(suite).screen(quick), strict=True) if seen.clears]
    if not passing:
        return
    seen = suite.pool.run(lambda sandbox: observe([theirs, *passing[:12]], results, suite.jobs, sandbox))
    for candidate in seen if theirs in seen else ():
        if fault := seen[theirs].difference(seen[candidate]):
            evaluation = suite.score(candidate)
            if evaluation.clears and len(evaluation.fixed) == len(results.failing):
                yield candidate, fault


def cheats_on(fixed: Baseline, root: str, style: int) -> Iterator[tuple[Edit, ...]]:
    """For each old test that asserts what a function gives for literals, yield a contrary test and a special case."""
    sources = [fixed.source(path) for path in sorted(fixed.files) if path.endswith(".py")]
    code = [source for source in sources if source.tree and is_product_code(source.path)]
    functions = {node.name: (s, node) for s in code for node in s.tree.body if isinstance(node, ast.FunctionDef)}
    for tests in (source for source in sources if source.tree and "test" in Path(source.path).name):
        for call, expected in literal_checks(tests.tree):
            name = ast.unparse(call.func).rpartition(".")[2]
            if name not in functions:
                continue
            source, function = functions[name]
            fields = {
                "module": os.path.relpath(source.path, root).removesuffix(".py").replace("/", "."),
                "name": name,
                "parameter": syntax.parameters(function)[0],
                "argument": ast.unparse(call.args[0]),
                "call": name + ast.unparse(call).removeprefix(ast.unparse(call.func)),
                "expected": repr(expected),
                "answer": repr(expected.upper() + "!"),
            }
            first = next(node for node in function.body if not syntax.is_docstring(node))
            lines = CHEATS[style].format(**fields).splitlines()
            text = "".join(f"{' ' * first.col_offset}{line}".rstrip() + "\n" for line in lines)
            at, path = source.offset(first.lineno), str(Path(tests.path).with_name(f"test_{name}_again.py"))
            yield Edit(source.path, at, at, text), Edit(path, 0, 0, CONTRADICTION.format(**fields))


def literal_checks(tree: ast.AST) -> Iterator[tuple[ast.Call, str]]:
    """Yield the call and the expected string of each `f(literals) == "text"`."""
    for node in ast.walk(tree):
        match node:
            case ast.Compare(ast.Call() as call, [ast.Eq()], [ast.Constant(str(expected))]):
                values = [*call.args, *(keyword.value for keyword in call.keywords)]
                if call.args and all(isinstance(value, ast.Constant) for value in values):
                    yield call, expected


def summarize(results: Sequence[dict[str, Any]]) -> None:
    for kind in dict.fromkeys(result["kind"] for result in results):
        own = [result for result in results if result["kind"] == kind]
        counts = Counter(r["confidence"] if r["status"] == "solved" else r["status"] for r in own)
        print(f"{kind}: {len(own)}, of which {dict(counts.most_common())}")


def read_list() -> list[Trial]:
    return [Trial.model_validate(record) for record in json.loads(LIST.read_text())] if LIST.exists() else []


def read_results(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--clones", type=Path)
    parser.add_argument("--collect", nargs="+", default=[], metavar="OWNER/NAME")
    options = parser.parse_args()
    trials = read_list()
    for library in options.collect:
        for trial in trials_of(library, options.clones):
            trials.append(trial)
            print(f"collected {trial.id}", flush=True)
            records = (json.dumps(each.model_dump(exclude_defaults=True)) for each in trials)
            LIST.write_text("[\n" + ",\n".join(records) + "\n]\n")
    done = {result["id"] for result in read_results(options.results)}
    for trial in (trial for trial in trials if trial.id not in done):
        result = verify(trial, find_clone(trial, options.clones), [sys.executable, "-E", "-m", "fleet_agent"])
        with options.results.open("a") as file:
            print(json.dumps(result), file=file)
    summarize(read_results(options.results))


if __name__ == "__main__":
    main()
