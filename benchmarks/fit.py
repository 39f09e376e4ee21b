"""Refit the weights in fleet_agent/weights.json, and report what they buy on repositories that a fit has not seen.

Usage: python benchmarks/fit.py real-bugs.json FOLDER [--clones DIR]

FOLDER keeps each bug's verdicts. The first run makes them, in about half an hour of one core.
"""

import argparse
import json
from pathlib import Path

from fit_order import fit_order
from fit_selection import fit_selection
from pools import pool_of

from fleet_agent import weights
from fleet_agent.bench.cases import RealBug, read_cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clones", type=Path)
    options = parser.parse_args()
    bugs = [case for case in read_cases(options.data) or () if isinstance(case, RealBug)]
    if not bugs:
        parser.error(f"{options.data} holds no real bugs")
    pools = [pool_of(bug, options.folder, options.clones) for bug in bugs]
    fitted = {"order": fit_order(pools), "selection": fit_selection(pools)}
    weights.PATH.write_text(json.dumps(fitted, indent=2) + "\n")


if __name__ == "__main__":
    main()
