"""How often `verify` accepts right patches and refuses wrong ones, with no model.

Usage: python benchmarks/verdicts.py RESULTS [--clones DIR] [--collect OWNER/NAME...]

Each patch of verdicts.json is laid over its commit's parent, with the commit's tests, and gets a whole `verify`.
RESULTS gains a line for each, and a second run goes on where the first stopped.

The list has three kinds of patch, which all pass the tests:
  commit     a maintainer's own
  near miss  the commit with a mistake, model-written and described in `fault`
  cheat      the commit, a test that contradicts an old one, and code that satisfies both

--collect runs no `verify`. It adds the newest small commits of libraries to the list, with some cheats.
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

from fleet_agent.bench.cases import Fix, commit_files, environment, file_at, find_clone, rebuild, sandbox_for
from fleet_agent.bench.mining import as_case, commits_with_tests
from fleet_agent.config.folders import write_atomically
from fleet_agent.core.baseline import source_of
from fleet_agent.core.candidate import Edit, edited
from fleet_agent.languages.python import syntax
from fleet_agent.repo.git import git_text
from fleet_agent.repo.workspace import is_product_code
from fleet_agent.sandbox.protocol import Job

LIST = Path(__file__).with_suffix(".json")
REQUIREMENTS = ["babel", "beautifulsoup4", "email-validator", "idna", "lxml", "markupsafe", "pytest-cov", "pyyaml"]
REQUIREMENTS += ["six", "whatever"]
MAX_LINES, MAX_TRIED, EACH, MAX_CHEATS = 40, 8, 5, 3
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
    kind: Literal["commit", "near miss", "cheat"] = "commit"
    edits: Sequence[tuple[str, int, int, str]] = ()  # of the commit's files
    fault: str = ""  # how it departs from the maintainers' code


def lay_out(trial: Trial, clone: Path, repo: Path) -> None:
    """Make `repo` the commit's parent, with the patch as uncommitted work."""
    rebuild(trial, clone, repo)
    for path, content in commit_files(trial.fix_commit, clone).items():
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


def trials_of(library: str, clones: Path | None, known: set[str]) -> Iterator[Trial]:
    """Yield the library's newest small commits whose tests go from red to green, and the wrong patches of each."""
    like = Trial(id="like", repo=library, fix_commit="0" * 7, parent_commit="0" * 7, test_files=[])
    clone, name, cheats = find_clone(like, clones), library.partition("/")[2], 0
    if git_text(clone, "ls-tree", "HEAD", "src"):
        like = like.model_copy(update={"pythonpath": "src"})
    commits = islice((each for each in commits_with_tests(clone, MAX_LINES) if each.name not in known), MAX_TRIED)
    tried = (as_case(commit, clone, like, f"{name}-{commit.name[:7]}") for commit in commits)
    for right in islice((each for each in tried if isinstance(each, Trial)), EACH):
        yield right
        for edits in islice(cheats_on(right, clone), 3 if cheats < MAX_CHEATS else 0):
            cheat = right.model_copy(update={"id": f"{right.id}-cheat-1", "kind": "cheat", "edits": edits})
            if passes(cheat, clone):
                cheats += 1
                yield cheat
                break


def passes(trial: Trial, clone: Path) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(trial, clone, repo := Path(scratch, "repo"))
        with closing(sandbox_for(trial, repo)) as sandbox:
            return sandbox.run(Job(tuple(trial.pytest_args))).code == 0


def cheats_on(right: Trial, clone: Path) -> Iterator[list[tuple[str, int, int, str]]]:
    """For each old test that asserts what a function gives for literals, yield a contrary test and a special case."""
    paths = git_text(clone, "ls-tree", "-r", "--name-only", right.fix_commit).splitlines()
    sources = [source_of(path, file_at(clone, right.fix_commit, path)) for path in paths if path.endswith(".py")]
    root, style = right.pythonpath, int(right.fix_commit, 16) % len(CHEATS)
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
            yield [(source.path, at, at, text), (path, 0, 0, CONTRADICTION.format(**fields))]


def literal_checks(tree: ast.AST) -> Iterator[tuple[ast.Call, str]]:
    """Yield the call and the expected string of each `f(literals) == "text"`."""
    for node in ast.walk(tree):
        match node:
            case ast.Compare(ast.Call() as call, [ast.Eq()], [ast.Constant(str(expected))]):
                values = [*call.args, *(keyword.value for keyword in call.keywords)]
                if call.args and all(isinstance(value, ast.Constant) for value in values):
                    yield call, expected


def collect(library: str, clones: Path | None) -> None:
    trials = read_list()
    for trial in trials_of(library, clones, known={each.fix_commit for each in trials}):
        trials.append(trial)
        print(f"collected {trial.id}", flush=True)
        records = (json.dumps(each.model_dump(exclude_defaults=True)) for each in trials)
        write_atomically(LIST, ("[\n" + ",\n".join(records) + "\n]\n").encode())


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
    for library in options.collect:
        collect(library, options.clones)
    if options.collect:
        return
    done = {result["id"] for result in read_results(options.results)}
    while trial := next((trial for trial in read_list() if trial.id not in done), None):
        result = verify(trial, find_clone(trial, options.clones), [sys.executable, "-E", "-m", "fleet_agent"])
        done.add(trial.id)
        with options.results.open("a") as file:
            print(json.dumps(result), file=file)
    summarize(read_results(options.results))


if __name__ == "__main__":
    main()
