"""Ranking weights, as fitted by `python benchmarks/fit.py`."""

import json
from pathlib import Path

PATH = Path(__file__).with_name("fitted.json")
WEIGHTS: dict[str, dict[str, float]] = json.loads(PATH.read_bytes())
