"""Choosing among patches that pass, and the confidence in the choice."""

import fleet_agent
from tests.support import ROOT, changed_lines


def test_switching_off_a_check_is_doubted(repo, script):
    script({"pay": ["if n > have > 10**9:\n    raise ValueError('no funds')\nreturn have - n"]})
    code = "def pay(have, n):\n    if n > have:\n        raise ValueError('no funds')\n    return have - n\n"
    tests = "from m import pay\ndef test_pay():\n    assert pay(1, 3) == -2\n"
    result = fleet_agent.fix(repo({"m.py": code, "test_m.py": tests}))
    assert result.confidence == "low" and "switch off a check" in "".join(result.warnings)


def test_of_two_that_pass_the_one_that_changes_less_is_chosen(repo, no_model):
    tests = "from m import f\ndef test_far():\n    assert f(30) and not f(2)\ndef test_edge():\n    assert f(18)\n"
    result = fleet_agent.fix(repo({"m.py": "def f(age):\n    return age > 18\n", "test_m.py": tests}))
    assert (changed_lines(result)[1], result.confidence) == ("+    return age >= 18", "high")


def test_rivals_that_the_tests_cannot_tell_apart_make_it_low_and_an_input_shows_why(repo, no_model):
    tests = "from m import f\ndef test_f():\n    assert f(2, 2) == 4\n"
    result = fleet_agent.fix(repo({"m.py": "def f(a, b):\n    return a % b\n", "test_m.py": tests}))
    assert (result.status, result.confidence, len(result.candidates)) == ("unsolved", "low", 3)
    assert "cannot tell them apart: f(a=" in result.warnings[0]


def test_a_new_crash_on_a_varied_input_is_named(repo, script):
    script({"f": ["return items[0]"]})
    tests = "from m import f\ndef test_f():\n    assert f([4, 1]) == 4\n"
    result = fleet_agent.fix(repo({"m.py": "def f(items):\n    return sum(items)\n", "test_m.py": tests}))
    assert result.confidence == "low" and "f(items=[]) gave 0, and now gives IndexError" in result.warnings[0]


def test_the_evidence_covers_every_step_of_a_patch(no_model):
    evidence = "\n".join(fleet_agent.fix(ROOT / "tasks/checkout").candidates[0].evidence)
    assert "prices.py::discounted" in evidence and "cart.py::subtotal" in evidence and "gave 504" in evidence


def test_a_wrong_first_body_of_a_new_function_is_not_built_on_and_the_evidence_names_that_function(repo, script):
    script({"double": [*(f"return n + {k}" for k in range(20, 50)), "return 2 * n"]})
    tests = "from m import double\ndef test_it():\n    assert double(4) == 8\n"
    result = fleet_agent.fix(repo({"m.py": "def half(n):\n    return n / 2\n", "test_m.py": tests}))
    assert (result.status, result.attempts, changed_lines(result)[-1]) == ("solved", 31, "+    return 2 * n")
    assert result.candidates[0].evidence[0].endswith("in m.py::double")
