"""Repairs that an error spells out: punctuation, and parameters that a definition lacks."""

import pytest

import fleet_agent
from fleet_agent.core.candidate import edited
from fleet_agent.core.source import Source
from fleet_agent.generators.names.punctuation import syntax_repairs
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


def test_syntax_errors_in_new_work_are_mended_and_the_work_stays(repo):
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
    ],
    ids=["self", "cls", "constant", "passed on"],
)
def test_a_definition_gets_the_parameter_that_it_lacks(repo, code, check, expected):
    result = fleet_agent.fix(
        repo({"m.py": code + "\n", "test_m.py": f"from m import f\ndef test_f():\n    assert {check}\n"})
    )
    assert result.status == "solved" and [line for line in changed_lines(result) if line[0] == "+"] == expected
