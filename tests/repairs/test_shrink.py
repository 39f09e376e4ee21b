"""A small model's rewrite keeps only the hunks that are needed."""

import pytest

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate, Origin
from fleet_agent.repairs.shrink import shrink

OLD = "A = 1\n\n\n\ndef f(x):\n    a = 1\n    b = 2\n    c = 3\n    d = 4\n    return x - 1\n"
FIXED = OLD.replace("x - 1", "x + 1")
USES_MATH = OLD.replace("x - 1", "x + 1 if x else math.inf")
USES_LOCAL = OLD.replace("x - 1", "x + 1 if x else fallback").replace("a = 1", "fallback = a = 1")


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        (FIXED.replace("a = 1", "a = 9"), FIXED),
        (FIXED.replace("c = 3", "c = 9"), FIXED.replace("c = 3", "c = 9")),
        ("import math\n" + FIXED, FIXED),
        ("import math\n" + USES_MATH, "import math\n" + USES_MATH),
        (USES_LOCAL, USES_LOCAL),
    ],
    ids=["far", "near", "unused import", "import for untested code", "variable for untested code"],
)
def test_what_is_kept(written, kept):
    candidate = Candidate.of_changes(
        Baseline({"m.py": OLD.encode()}), {"m.py": written.encode()}, Origin("model", "", "")
    )
    assert shrink(candidate, lambda changes: b"x + 1" in changes["m.py"]).text("m.py") == kept
