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
from fleet_agent.sandbox.environments.requirements import read_requirements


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


STATEMENTS = st.lists(st.sampled_from(["y = a + 1", "return a * 2", "if a: a -= 1", "print('é')"]), min_size=1)
LITERALS = st.sampled_from(["1", "-2.5", "2j", "'a,)'", "[1, (2,)]", "{'a': None}", "None", "set()"])
PROSE = soup("f(", ">>> ", *"()[]{},:'\"-\n .*", "1", "1e999", "a=", " == ", " -> ", "None", "true")


@given(STATEMENTS, CODE)
def test_a_reply_is_an_edit_that_compiles_and_with_noise_that_or_none(statements, noise):
    source = Source("m.py", b"LIMIT = 3\n\n\nclass C:\n    def f(self, a):\n        return a\n\nx = 2\n")
    body = "".join(f"\n        {statement}" for statement in statements)
    for span in spans_of(source):
        editor = Editor(span)
        clean, *noisy = (editor.edit(editor.cut(f"{reply}\n```")) for reply in (body, body + noise, noise))
        assert clean or span.kind != "function"
        for edit in filter(None, [clean, *noisy]):
            ast.parse(edit.content)


@given(PROSE, LITERALS, st.sampled_from([" == ", " -> ", " returns "]), LITERALS, PROSE)
def test_an_example_is_found_in_any_prose_and_all_inputs_parse(before, argument, gives, expected, after):
    examples = examples_in(f"{before}\n\nf({argument}){gives}{expected}\n{after}", "f")
    assert f"f({argument})" in [example.call for example in examples]
    for code in (*(f"{e.call} == {e.expected}" for e in examples), *generated_calls("f", None, examples)):
        ast.parse(code)


@given(st.dictionaries(st.sampled_from(KEYS), TOML))
def test_any_pyproject_gives_requirements_or_an_input_error(pyproject):
    with suppress(InputError):
        needs = read_requirements({}, pyproject)
        assert all(isinstance(item, str) for item in (*needs.requirements, *needs.extras, needs.python))
