"""Repairs that an error spells out: punctuation, advice, and what a definition lacks."""

import pytest

import fleet_agent
from fleet_agent.core.candidate import edited
from fleet_agent.core.source import Source
from fleet_agent.repairs.error_fixes.punctuation import syntax_repairs
from tests.support import changed_lines, committed, lay_out

pytestmark = pytest.mark.usefixtures("no_model")
WHOLE = """def f(a, b):
    if a == 0:  # nothing to add
        return {'sum': b}
    parts = [
        a,
        b,
    ]
    total = sum(list(parts))
    return {'sum': total}
"""
TEST = {"test_m.py": "from m import f\ndef test_f():\n    assert f(2, 3) == {'sum': 5} and f(0, 3) == {'sum': 3}\n"}


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("0:", "0"),
        ("a == 0", "a = 0"),
        ("a,\n", "a\n"),
        ("parts))", "parts)"),
        ("parts))", "parts)))"),
        ("parts))", "parts)]"),
        ("    total", "     total"),
        ("        return", "    return"),
    ],
)
def test_the_likeliest_repair_gives_the_file_back(right, wrong):
    source = Source("m.py", WHOLE.replace(right, wrong).encode())
    likeliest = min(syntax_repairs(source), key=lambda draft: draft.cost)
    assert edited(source.text, likeliest.edits) == WHOLE


def test_syntax_errors_in_new_work_are_fixed_and_the_work_stays(repo):
    folder = committed(repo(TEST | {"m.py": "def f(a, b):\n    return {'sum': a + b}\n"}))
    lay_out(folder, {"m.py": WHOLE.replace("0:", "0").replace("parts))", "parts)")})
    assert fleet_agent.fix(folder, apply=True).status == "solved"
    assert (folder / "m.py").read_text() == WHOLE


@pytest.mark.parametrize(
    ("code", "check", "expected"),
    [
        ("class f:\n    def twice(x):\n        return 2 * x", "f().twice(2) == 4", ["+    def twice(self, x):"]),
        ("class f:\n    @classmethod\n    def one():\n        return 1", "f.one() == 1", ["+    def one(cls):"]),
        (
            "def f(words):\n    return ' '.join(words)",
            "f('ab') == 'a b' and f('ab', sep='-') == 'a-b' and f('ab', sep='') == 'ab'",
            ["+def f(words, sep=' '):", "+    return sep.join(words)"],
        ),
        (
            "def f(words):\n    return sorted(words)",
            "f('ab') == ['a', 'b'] and f('ab', reverse=True) == ['b', 'a']",
            ["+def f(words, reverse=False):", "+    return sorted(words, reverse=reverse)"],
        ),
        (
            "class A:\n    def __init__(self, n):\n        self.n = n\n"
            "class f(A):\n    def __init__(self, n, m):\n        self.m = m\n"
            "    def sum(self):\n        return self.n + self.m",
            "f(2, 3).sum() == 5",
            ["+        super().__init__(n)"],
        ),
        (
            "import numpy as np\ndef f(n):\n    return np.zeros(n, np.float)",
            "not f(2).any()",
            ["+    return np.zeros(n, float)"],
        ),
        ("from math import no_such_thing, pi\nf = pi", "f > 3", ["+from math import pi"]),
    ],
    ids=["self", "cls", "constant", "passed on", "super", "advice", "unused import"],
)
def test_the_code_gets_what_the_error_says_that_it_lacks(repo, code, check, expected):
    result = fleet_agent.fix(
        repo({"m.py": code + "\n", "test_m.py": f"from m import f\ndef test_f():\n    assert {check}\n"})
    )
    assert result.status == "solved" and [line for line in changed_lines(result) if line[0] == "+"] == expected


def test_an_exception_that_a_test_expects_is_defined_and_then_raised(repo):
    test = (
        "import pytest\nfrom m import Empty, mean\ndef test_some():\n    assert mean([1, 3]) == 2\n"
        "def test_none():\n    with pytest.raises(Empty):\n        mean([])\n"
    )
    result = fleet_agent.fix(repo({"m.py": "def mean(xs):\n    return sum(xs) / len(xs)\n", "test_m.py": test}))
    assert result.status == "solved" and {"+class Empty(Exception):", "+    if not xs:"} <= set(changed_lines(result))


def test_a_special_method_that_a_test_needs_is_the_first_suspect(repo):
    test = "from m import Bag\ndef test_it():\n    assert len(Bag('abc')) == 3\n"
    code = "class Bag:\n    def __init__(self, items):\n        self.items = items\n"
    result = fleet_agent.fix(repo({"m.py": code, "test_m.py": test}), attempts=1)
    assert result.diagnosis[0].suspects[0] == "m.py::Bag.__len__"


def test_a_name_that_the_test_itself_lacks_starts_no_search(repo):
    test = "import m\ndef test_it():\n    assert m.f() == math.floor(1.5)\n"
    result = fleet_agent.fix(repo({"m.py": "def f():\n    return 1\n", "test_m.py": test}))
    assert (result.status, result.screened, result.attempts, result.diagnosis[0].file) == (
        "unsolved",
        0,
        0,
        "test_m.py",
    )
