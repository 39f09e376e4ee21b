"""Each kind of template fixes a bug of its kind, and is chosen over the other edits that pass."""

import ast

import pytest

import fleet_agent
from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import edited
from fleet_agent.diagnosis.site import PromptContext, Site
from fleet_agent.languages.python.spans import spans_of
from fleet_agent.pipeline.intake import repo_context
from fleet_agent.repairs.templates.generator import repairs_at
from fleet_agent.repairs.templates.hints import FailureHints
from fleet_agent.repairs.templates.site import TemplateSite
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("no_model")
KINDS = {
    "operator": ("def f(age):\n    return age > 18", "f(18) and f(30) and not f(17)", "age >= 18"),
    "variable": ("def f(low, high):\n    return range(low, low)", "list(f(1, 3)) == [1, 2]", "range(low, high)"),
    "undefined": ("def f(items, count=2):\n    return sorted(items)[:n]", "f([3, 1, 2]) == [1, 2]", "[:count]"),
    "none": (
        "def f(n):\n    if n:\n        return str(n)\n    return '-'",
        "(f(None), f(3), f(0)) == ('-', '3', '0')",
        "if n is not None:",
    ),
    "wrap": (
        "def tidy(s):\n    return ' '.join(s.split())\ndef f(a, b):\n    return tidy(a) + b",
        "f(' a', 'b  c') == 'ab c'",
        "tidy(b)",
    ),
    "guard": ("def f(xs):\n    return sum(xs) / len(xs)", "f([2, 4]) == 3 and f([]) is None", "if not xs:"),
    "while": ("def f(n):\n    if n % 2 == 0:\n        n //= 2\n    return n", "(f(6), f(24)) == (3, 3)", "while n % 2"),
    "move": (
        "def f(xs):\n    out = []\n    for x in xs:\n        out.append(x)\n        return out",
        "f([1, 2]) == [1, 2] and f([]) == []",
        "\n    return out",
    ),
    "twins": (
        "def f(a, b):\n    x = a.lstrip()\n    y = b.upper()\n    return x + y + a.lstrip()",
        "f(' a ', 'b') == 'aBa'",
        "a.strip()\n    y",
    ),
    "string": ("def f(n):\n    return 'Total; %d' % n", "f(3) == 'Total: 3'", "'Total: %d'"),
    "f-string": ("def f(name):\n    return 'Hello {name}'", "f('Al') == 'Hello Al'", "f'Hello {name}'"),
    "table": (
        "UNITS = {'k': 1000, 'M': 1000000}\ndef f(u):\n    return UNITS.get(u, 1)",
        "(f('h'), f('?')) == (100, 1)",
        "'h': 100}",
    ),
    "keywords": ("def f(x, **options):\n    return dict(x=x)", "f(1, y=2) == {'x': 1, 'y': 2}", "x=x, **options)"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_bug_of_each_kind(repo, kind):
    code, check, expected = KINDS[kind]
    folder = repo({"m.py": code + "\n", "test_m.py": f"from m import f\ndef test_f():\n    assert {check}\n"})
    result = fleet_agent.fix(folder, apply=True, min_confidence="low")
    assert result.status == "solved" and expected in (folder / "m.py").read_text(), (
        result.patch and result.patch.read_text()
    )


def test_a_guard_raises_what_the_test_expects_and_leaves_the_rest_alone(repo):
    tests = "import pytest\nfrom m import f\ndef test_ok():\n    assert f(2) == '--'\n"
    tests += "def test_bad():\n    with pytest.raises(ValueError, match='too small'):\n        f(-1)\n"
    folder = repo({"m.py": b"def f(n):\r\n\t# A rule.\r\n\treturn '-' * n  # dashes\r\n", "test_m.py": tests})
    result = fleet_agent.fix(folder, apply=True)
    guard = b"\tif n < 0:\r\n\t\traise ValueError('too small')\r\n"
    assert (folder / "m.py").read_bytes() == b"def f(n):\r\n" + guard + b"\t# A rule.\r\n\treturn '-' * n  # dashes\r\n"
    assert "n <= 0" in result.candidates[1].patch.read_text()


def test_two_edits_that_each_help_are_combined(repo):
    code = "def f(a, b):\n    return [a - 1, 'same', b > 0]\n"
    test = "from m import f\ndef test_f():\n    assert f(5, 0) == [6, 'same', True]\n    assert not f(1, -1)[2]\n"
    result = fleet_agent.fix(repo({"m.py": code, "test_m.py": test}))
    assert (result.status, result.generators) == ("solved", ["combinations"])


def test_templates_make_programs_from_real_code():
    """Our own source stands in for a project's. An edit that does not parse only wastes a little time."""
    baseline = Baseline(
        {path: (ROOT / "fleet_agent" / path).read_bytes() for path in ("config/task_file.py", "delivery/ci/forge.py")}
    )
    made = broken = 0
    for source in map(baseline.source, baseline.originals):
        for span in spans_of(source):
            for draft in repairs_at(TemplateSite(Site(span, PromptContext()), FailureHints(baseline, [])), 9.0)[::41]:
                made += 1
                try:
                    ast.parse(edited(source.text, draft.edits))
                except SyntaxError:
                    broken += 1
    assert made > 300 and broken < made / 50


def test_syntax_newer_than_our_python_keeps_its_positions(repo):
    code = (
        "type Pair[T] = tuple[T, T]\n\n\ndef f[T: int](a: T, b):\n    try:\n"
        '        return f"{a["é"]}" + t"{b}", a - b\n    except A, B:\n        pass\n'
    )
    source = repo_context(repo({"m.py": code}), [], {}).workspace.baseline.source("m.py")
    (span,) = [span for span in spans_of(source) if span.name == "f"]
    drafts = repairs_at(TemplateSite(Site(span, PromptContext()), FailureHints(Baseline({}), [])), 3.0)
    assert code.replace("a - b", "a + b") in [edited(source.text, draft.edits) for draft in drafts]
