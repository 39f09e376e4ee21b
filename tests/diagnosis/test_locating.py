import fleet_agent
from fleet_agent.languages.python.spans import spans_of
from fleet_agent.repairs.small_model.editor import Editor

LIBRARY = """
    def clean(text):
        return text.strip()

    def width(text):
        return len(clean(text)) + 1

    def shout(text):
        return clean(text).upper()

    def banner(text):
        return "=" * width(text)

    def unused():
        return 0
    """
TESTS = """
    from lib import banner, shout

    def test_shout():
        assert shout(" a ") == "A"

    def test_heading():
        assert banner("ab") == "=="
    """


def test_coverage_finds_a_function_that_no_traceback_or_test_names(repo, script):
    frames = script({})
    fleet_agent.fix(repo({"lib.py": LIBRARY, "test_lib.py": TESTS}))
    assert [frame.site.span.name for frame in frames] == ["banner", "width", "clean"]
    assert 'banner("ab") == "=="' in frames[1].request
    assert "def clean(text):" in frames[1].head


def test_code_that_ran_only_in_an_assertion_that_held_is_less_suspect(repo, script):
    test = "import lib\ndef test_it():\n    assert lib.unused() == 0\n    assert lib.width('a') == 1\n"
    frames = script({})
    fleet_agent.fix(repo({"lib.py": LIBRARY, "test_lib.py": test}))
    assert [frame.site.span.name for frame in frames] == ["width", "clean", "unused"]


def test_a_function_too_long_for_the_model_is_searched_in_parts(repo, script):
    docstring = '    """' + "A long story.\n    " * 400 + '"""\n'
    steps = "".join(f"    if n == {k}:\n        return {k + (k == 150)}\n" for k in range(300))
    test = "import lib\ndef test_it():\n    assert lib.same(150) == 150\ndef test_last():\n    assert lib.same(299)\n"
    files = {
        "lib.py": f"def same(n):\n{docstring}{steps}\ndef told():\n{docstring}    return same(1)\n",
        "test_lib.py": test,
    }
    frames = script({})
    assert fleet_agent.fix(repo(files), files=["lib.py"]).status == "unsolved"
    assert "return 151" in frames[0].site.span.old and len(frames[0].site.lines) < 40
    (told,) = [span for span in spans_of(frames[0].site.span.source) if span.name == "told"]
    assert told.head.count("story") == 50 and Editor(told).edit("\n    return 2").content.count(b"story") == 800


def test_set_up_that_runs_once_in_a_process_is_less_suspect(repo, script):
    library = "import functools\n@functools.cache\ndef base():\n    return 1\ndef get():\n    return base()\n"
    library += "def inner(n):\n    return get() - n\ndef outer(n):\n    return inner(n) if n else get()\n"
    tests = "import pytest, lib\n@pytest.mark.parametrize('n', [0, 0, 0, 0, 0, 1])\ndef test_it(n):\n"
    tests += "    assert lib.outer(n) == n + 1\n"
    frames = script({})
    fleet_agent.fix(repo({"lib.py": library, "test_lib.py": tests}))
    assert [frame.site.span.name for frame in frames][:3] == ["inner", "outer", "get"]


def test_the_budget_moves_to_where_rewards_improve(repo, script):
    cases = "".join(f"\n    def test_w{n}():\n        assert banner('a' * {n}) == '=' * {n}\n" for n in range(1, 7))
    steps = [*(f"return len(text) if len(text) <= {n} else 99" for n in range(1, 6)), "return len(clean(text))"]
    script({"banner": [f"return '{n}'" for n in range(50)], "width": steps})
    result = fleet_agent.fix(repo({"lib.py": LIBRARY, "test_lib.py": TESTS + cases}), attempts=14)
    assert result.status == "solved"


def test_a_getter_and_its_setter_are_both_searched(repo, script):
    box = (
        "class Box:\n    @property\n    def w(self):\n        return -self._w\n"
        "    @w.setter\n    def w(self, v):\n        self._w = v\n"
    )
    test = "from box import Box\ndef test_w():\n    box = Box()\n    box.w = 3\n    assert box.w == 3\n"
    frames = script({})
    fleet_agent.fix(repo({"box.py": box, "test_box.py": test}))
    assert {"Box.w", "Box.w (line 6)"} <= {frame.site.span.name for frame in frames}


def test_every_part_of_a_very_long_function_is_searched_in_order(repo, script):
    steps = "".join(f"    n += {k}\n" for k in range(600))
    frames = script({})
    fleet_agent.fix(
        repo(
            {
                "lib.py": f"def f(n):\n{steps}    return n\n",
                "test_lib.py": "import lib\ndef test_f():\n    assert not lib.f(0)\n",
            }
        )
    )
    assert sorted(line for frame in frames for line in frame.site.span.lines) == list(range(2, 603))


def test_a_class_that_does_not_exist_is_bad_input(repo):
    result = fleet_agent.fix(repo({"lib.py": LIBRARY, "test_lib.py": TESTS}), files=["lib.py::Typo.width"])
    assert result.exit_code == 2 and "no class `Typo`" in result.error


def test_no_generator_edits_outside_the_named_function(repo, no_model):
    result = fleet_agent.fix(
        repo({"lib.py": LIBRARY.replace("+ 1", "+ ONE"), "test_lib.py": TESTS}), files=["lib.py::shout"]
    )
    assert (result.status, result.patch) == ("unsolved", None)
