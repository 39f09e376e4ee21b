import pytest

import fleet_agent
from fleet_agent.core.outcome import BUILD_ID
from fleet_agent.errors import EnvironmentFault
from tests.runners.conftest import need, with_node_tools
from tests.support import changed_lines, result_of

USERS = {
    "users.py": """
        def greet(names: dict[int, str], key: int) -> str:
            return names.get(key).title()


        def shout(names: dict[int, str], key: int) -> str:
            return names.get(key).title() + "!"
        """,
    "test_users.py": "from users import greet\n\ndef test_greet():\n    assert greet({1: 'al'}, 1) == 'Al'\n",
}
GREET, GET = "def greet(names: dict[int, str], key: int) -> str:", "names.get(key).title()"


def test_each_finding_of_mypy_is_mended_alone_and_none_may_be_silenced(repo, opened):
    project = opened(repo(USERS), command="mypy .")
    first, second = project.failing.values()
    assert (first.frames, second.frames) == ((("users.py", 2),), (("users.py", 6),))
    assert sorted(project.suspects) == ["users.py::greet", "users.py::shout"]

    patched = project.judge("users.py", f"return {GET}", "name = names[key]\n    return name.title()")
    assert (patched.fixed, patched.broken, patched.clears) == ((first.id,), (), True)

    assert project.judge("users.py", GREET, f"\n{GREET}").gain == 0

    worse = project.judge("users.py", GET, "len(names[key])")
    assert not worse.clears and "return-value" in worse.broken[0] and "Incompatible return" in worse.failure
    unparsed = project.judge("users.py", GET, "names[key")
    assert (unparsed.fixed, unparsed.broken) == ((), (BUILD_ID,))
    wrong = project.objection("users.py", GET, "names[key].upper()", [first.id])
    assert wrong == "it breaks test_users.py::test_greet"

    for old, new, why in [
        (GET, f"{GET}  # type: ignore[union-attr]", "`# type: ignore`"),
        (GREET, f"# mypy: ignore-errors\n{GREET}", "`# mypy: ignore`"),
        (GREET, "from typing import Any as X\n" + GREET.replace("dict[int, str]", "X"), "`Any`"),
        (f"return {GET}", "import typing\n    return typing.cast(str, names.get(key)).title()", "`cast`"),
        (GREET, "def greet(names, key):", "annotations from `greet`"),
        (f"{GREET}\n    return {GET}\n", "", "deletes a function"),
    ]:
        refused = project.judge("users.py", old, new)
        assert (refused.reward, refused.clears) == (0, False) and why in refused.failure
        assert why in project.objection("users.py", old, new)
    assert "mypy.ini" in project.judge("mypy.ini", "", "[mypy]\nignore_errors = true\n").failure


def test_findings_that_a_syntax_error_hid_are_not_blamed_on_its_fix(repo, opened):
    project = opened(repo({"a.py": "x: int = 'one'\ny = (1\n"}), command="mypy .")
    assert list(project.failing) == [BUILD_ID]
    assert project.judge("a.py", "(1", "1").clears


def test_the_tools_own_fixes_need_no_model(repo, no_model):
    folder = repo({"a.py": "import os\nimport sys\n\nprint( sys.argv )\n", "test_b.py": "import re\n\nB = 1\n"})
    result = fleet_agent.fix(folder, command="ruff format --check . && ruff check --select F .")
    assert (result.status, result.attempts) == ("solved", 1)
    assert {"-import os", "-import re", "+print(sys.argv)"} <= set(changed_lines(result))
    assert not any("own safe fixes" in warning for warning in result.warnings)


def test_an_own_fix_that_breaks_a_test_is_left_out(repo, no_model):
    files = {
        "a.py": "from math import pi\n",
        "b.py": "import re\n\nB = 1\n",
        "test_a.py": "import a\n\n\ndef test_a():\n    assert a.pi > 3\n",
    }
    result = fleet_agent.fix(repo(files), command="ruff check --select F .")
    assert (result.status, result.verified) == ("unsolved", True)
    assert result.fixed == ["b.py::F401 `re` imported but unused"] and "pi" not in result.patch.read_text()


def test_diagnose_reads_findings_from_a_command_that_hides_its_tool(repo):
    folder = repo({"a.py": "def f():\n    return missing\n", "check.sh": "ruff check --output-format concise ."})
    (cause,) = result_of("diagnose", folder, "--command", "sh check.sh")["diagnosis"]
    assert (cause["file"], cause["line"], cause["suspects"]) == ("a.py", 2, ["a.py::f"])


def test_a_linter_that_cannot_start_is_no_bug_to_patch(repo, opened):
    with pytest.raises(EnvironmentFault, match="named no place in the code"):
        opened(repo(USERS), command="ruff check --no-such-option")


def test_tsc_and_eslint(repo, opened):
    files = {
        "package.json": '{"scripts": {"lint": "eslint . && tsc --noEmit"}}',
        "tsconfig.json": '{"compilerOptions": {"strict": true, "types": [], "lib": ["es5"]}, "files": ["size.ts"]}',
        "eslint.config.js": 'module.exports = [{ rules: { "prefer-const": "error" } }];',
        "size.ts": "export function size(text?: string): number {\n  return text.length;\n}\n",
        "one.js": "let one = 1;\nconsole.log(one);\n",
    }
    project = opened(with_node_tools(repo(files)), command="npm run lint")
    assert sorted(test.frames[0] for test in project.failing.values()) == [("one.js", 1), ("size.ts", 2)]
    assert project.judge("size.ts", "text.length", "text?.length ?? 0").clears
    for text, why in [("text!.length", "`!`"), ("(text as string).length", "cast"), ("/* @ts-ignore */ 1", "@ts")]:
        assert why in project.judge("size.ts", "text.length", text).failure
    assert project.found.suite.own_fixes(project.found.baseline) == {"one.js": b"const one = 1;\nconsole.log(one);\n"}


def test_clippy(repo, opened):
    need("cargo-clippy")
    code = "pub fn one() -> i32 {\n    return 1;\n}\n"
    code += "pub fn is_empty(items: &Vec<i32>) -> bool {\n    items.len() == 0\n}\n"
    files = {"Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\n', "src/lib.rs": code}
    project = opened(repo(files), command="cargo clippy -- -D warnings")
    assert {"src/lib.rs::one", "src/lib.rs::is_empty"} == set(project.suspects)
    assert "`#[allow]`" in project.judge("src/lib.rs", "pub fn", "#[allow(clippy::all)]\npub fn").failure
    assert b"{\n    1\n}" in project.found.suite.own_fixes(project.found.baseline)["src/lib.rs"]
