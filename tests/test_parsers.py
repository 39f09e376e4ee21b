"""Whatever text our own parsers meet, they answer. `--hypothesis-profile=fuzz` searches much further."""

import ast
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from fleet_agent.core.source import Source
from fleet_agent.errors import InputError
from fleet_agent.judge.untested.examples import examples_in, generated_calls
from fleet_agent.languages.python.spans import spans_of
from fleet_agent.repairs.small_model.editor import Editor
from fleet_agent.sandbox.environments.requirements import declared


def soup(*words):
    return st.lists(st.sampled_from(words), max_size=30).map("".join)


CODE = soup(
    *("def f(a):", "def g(b=1):", "class C:", "@d", "return a", "x = 1", "if a:", "else:", "import os", "pass", ";"),
    *("\n", "\n", "\n    ", "\n    ", "\n        ", "\n\t", "\r\n", "\r", "\x0c", "\\\n", " ", "# é", '"""', "(", ")"),
    "```",
)
KEYS = ("project", "tool", "poetry", "group", "dependencies", "optional-dependencies", "dependency-groups", "test")
TOML = st.recursive(
    st.sampled_from([1, "a", "test", True]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from([*KEYS, "name", "include-group", "requires-python"]), inner, max_size=3)
    ),
)


@given(CODE.map(str.encode) | st.binary(max_size=40))
def test_any_file_is_cut_into_spans_and_comes_back_whole(content):
    source = Source("m.py", content)
    assert source.encode(source.text) == content
    assert all(0 <= span.start <= span.end <= len(source.text) for span in spans_of(source))


@given(CODE)
def test_any_reply_is_no_edit_or_one_that_compiles(reply):
    for span in spans_of(Source("m.py", b"LIMIT = 3\n\n\nclass C:\n    def f(self, a):\n        return a\n\nx = 2\n")):
        editor = Editor(span)
        if edit := editor.edit(editor.cut(reply + "\n```")):
            ast.parse(edit.content)


@given(
    soup("f(", "f(1)", ">>> ", *"()[]{},:'\"-\n .*", "1", "1e999", "2j", "a=", " == ", " -> ", "None", "true", "set()")
)
def test_any_prose_gives_examples_and_inputs_that_parse(text):
    examples = examples_in(text, "f")
    for code in (*(f"{e.call} == {e.expected}" for e in examples), *generated_calls("f", None, examples)):
        ast.parse(code)


@given(st.dictionaries(st.sampled_from(KEYS), TOML))
def test_any_pyproject_gives_requirements_or_an_input_error(pyproject):
    with suppress(InputError):
        needs = declared({}, pyproject)
        assert all(isinstance(item, str) for item in (*needs.requirements, *needs.extras, needs.python))
