import fleet_agent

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


def test_the_budget_moves_to_where_rewards_improve(repo, script):
    cases = "".join(f"\n    def test_w{n}():\n        assert banner('a' * {n}) == '=' * {n}\n" for n in range(1, 7))
    steps = [f"return len(text) if len(text) <= {n} else 99" for n in range(1, 7)]
    script({"banner": [f"return '{n}'" for n in range(50)], "width": steps})
    result = fleet_agent.fix(repo({"lib.py": LIBRARY, "test_lib.py": TESTS + cases}), attempts=14)
    assert result.status == "solved"
