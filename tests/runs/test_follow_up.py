"""resume --also, and the delivery that resume remembers."""

import pytest

import fleet_agent
from fleet_agent.config.task import Task
from fleet_agent.core.conclusion import Conclusion
from fleet_agent.pipeline.follow_up import with_earlier_doubts
from fleet_agent.runs.records import EarlierPatch, Result
from fleet_agent.runs.store import Run
from tests.support import CALC, changed_lines, committed, git, lay_out, result_of

TYPO = CALC["calc.py"].replace("return a - b", "total = a + b\n    return totl")
LATER = {
    "half.py": "def half(number):\n    return numbr / 2\n",
    "test_half.py": "from half import half\n\ndef test_half():\n    assert half(4) == 2\n",
}


@pytest.mark.parametrize("apply", [True, False])
def test_a_follow_up_builds_on_the_last_patch_and_is_delivered_in_the_same_way(repo, apply):
    folder = committed(repo(CALC | {"calc.py": TYPO}))
    first = fleet_agent.fix(folder, generators="names", prompt="Sums crash.", apply=apply, branch="fix")
    lay_out(folder, LATER)
    result = Result(**result_of("resume", first.run_dir, "--also", "Halves too."))
    assert (result.status, result.fixed, result.applied) == ("solved", ["test_half.py::test_half"], apply)
    assert ("+    return total" in changed_lines(result)) != apply
    assert git(folder, "diff", "--name-only", "main", "fix").split() == ["calc.py", "half.py"]
    prompt = Run(result.run_dir).header.task.prompt
    assert prompt.startswith("Halves too.") and "Sums crash." in prompt and "+    return total" in prompt
    if not apply:
        assert fleet_agent.resume(result.run_dir).patch.read_text().count("diff --git") == 2


def test_a_follow_up_does_not_clear_the_doubts_about_an_unapplied_patch():
    earlier = EarlierPatch(diff="", is_applied=False, doubts=["It swallows an error."])
    conclusion = with_earlier_doubts(Conclusion("solved", {"a.py": b""}, verified=True), earlier, Task())
    assert (conclusion.status, conclusion.withheld) == ("unsolved", True) and "swallows" in conclusion.doubts[0]
