"""Refit the weights in fleet_agent/config/fitted.json, and print each figure with one repository left out.

Usage: python benchmarks/fit.py FOLDER [--cases FILE...] [--repairs HUMANEVALFIX] [--clones DIR] [--write]

FOLDER keeps the candidates and their verdicts, so that only the first run takes long. Only --write changes the file.
"""

import argparse
import json
from pathlib import Path

from fit_confidence import fit_confidence, print_wins
from fit_selection import fit_selection
from fit_splices import fit_splices
from pools import pool_of

from fleet_agent.bench.cases import read_cases
from fleet_agent.bench.problems import read_problems
from fleet_agent.config.fitted import PATH, WEIGHTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", type=Path, nargs="+", default=[], help="real bugs, injected bugs and mined fixes")
    for flag in ("--repairs", "--clones"):
        parser.add_argument(flag, type=Path)
    parser.add_argument("--write", action="store_true", help="keep the new weights")
    options = parser.parse_args()
    cases = [case for path in options.cases for case in read_cases(path) or ()]
    if not cases and not options.repairs:
        parser.error("give --cases with a file of them, --repairs, or both")
    if options.repairs:
        WEIGHTS["splices"] = fit_splices(read_problems(options.repairs, "repair"), options.folder)
    if cases:
        pools = [pool_of(case, options.folder, options.clones) for case in cases]
        selection = fit_selection(pools)
        WEIGHTS.update(selection=selection[""], doubt=fit_confidence(pools, selection))
        print_wins(pools)
    if options.write:
        PATH.write_text(json.dumps(WEIGHTS, indent=2) + "\n")


if __name__ == "__main__":
    main()
