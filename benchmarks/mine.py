"""Mine wider fixes and small features from the libraries of a set of real bugs.

Usage: python benchmarks/mine.py real-bugs.json wider-fixes.json [--clones DIR] [--each N]

A fix is taken if it changes at most 60 lines, in two or more functions or statements, and its tests go from red to
green. The newest are taken, with no regard to their ease.
"""

import argparse
import json
from itertools import islice
from pathlib import Path

from fleet_agent.bench.cases import Fix, file_if_any, find_clone, read_cases
from fleet_agent.bench.mining import Commit, as_case, commits_with_tests
from fleet_agent.core.baseline import source_of
from fleet_agent.languages.python.spans import label_at
from fleet_agent.repo.change import hunks_between

MAX_LINES, MAX_TRIED = 60, 8


def places(commit: Commit, clone: Path) -> set[str]:
    """Return the functions and statements that the commit changed."""
    found = set()
    for path, content in commit.code.items():
        old, new = source_of(path, file_if_any(clone, commit.parent, path)), source_of(path, content)
        lines = (line for hunk in hunks_between(old, new) for line in hunk.lines or [hunk.lines.start])
        found |= {label_at(new, new.offset(line)).partition(" (")[0] for line in lines}
    return {place for place in found if "::" in place}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bugs", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--clones", type=Path)
    parser.add_argument("--each", type=int, default=2, help="the most fixes from one library")
    options = parser.parse_args()
    bugs = [Fix.model_validate(case.model_dump()) for case in read_cases(options.bugs) or () if isinstance(case, Fix)]
    found: list[Fix] = []
    for like in {bug.repo: bug for bug in reversed(bugs)}.values():
        clone, known = find_clone(like, options.clones), {bug.fix_commit for bug in bugs}
        wide = (c for c in commits_with_tests(clone, MAX_LINES) if len(places(c, clone)) > 1 and c.name not in known)
        library = like.repo.partition("/")[2]
        tried = (as_case(c, clone, like, f"{library}-{c.name[:7]}") for c in islice(wide, MAX_TRIED))
        found += islice((fix for fix in tried if isinstance(fix, Fix)), options.each)
        options.out.write_text(json.dumps([fix.model_dump() for fix in found], indent=1))
        print(f"{like.repo}: {len(found)} so far", flush=True)


if __name__ == "__main__":
    main()
