import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet_agent.core.source import Source
from fleet_agent.languages.python.spans import spans_of
from fleet_agent.repairs.small_model.editor import Editor

CODE = b'''class Box:
    def size(self):
        """Doc."""
        total = 1
        return total

    def other(self): return 2


def free(x):
    return x
'''


def editor(name):
    return Editor(next(span for span in spans_of(Source("m.py", CODE)) if span.name == name))


@given(
    st.lists(st.tuples(st.text("ab \t\f\x85é#", max_size=5), st.sampled_from(["\n", "\r\n"])), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.data(),
)
def test_splicing_changes_one_line_and_no_other_byte(lines, encoding, data):
    raw = [f"{number}{text}{ending}" for number, (text, ending) in enumerate(lines)]
    source, at = Source("notes.c", "".join(raw).encode(encoding)), data.draw(st.integers(0, len(raw) - 1))
    assert source.encode(source.text) == source.content
    changed = source.encode("".join([*source.lines[:at], "new\n", *source.lines[at + 1 :]]))
    assert changed in ["".join([*raw[:at], "new" + end, *raw[at + 1 :]]).encode(encoding) for end in ("\n", "\r\n")]


def test_every_span_filled_with_its_old_text_is_the_file():
    spans = spans_of(Source("m.py", CODE))
    assert [span.name for span in spans] == ["Box.size", "Box.other", "free"]
    assert {span.filled(span.old).encode() for span in spans} == {CODE}


def test_a_reply_ends_where_the_span_does():
    size = editor("Box.size")
    assert size.cut("\n        return 3\n") is None
    assert size.cut("\n        return 3\n\n    def") == size.cut("\n        return 3\n```") == "\n        return 3"


def test_a_reply_may_go_on_to_define_a_helper_that_it_needs():
    free, text = editor("free"), "\n    return twice(x)\n\ndef twice(y):\n    return 2 * y"
    assert free.cut(text) is None
    assert b"def twice(y):" in free.edit(free.cut(text + "\n\nprint")).content


def test_renaming_comments_and_spacing_make_no_new_program():
    size = editor("Box.size")
    assert size.edit("\n        n=1 # one\n\n        return (n)").key == size.old_key
    assert size.edit("\n        total = 2\n        return total").key != size.old_key


@pytest.mark.parametrize(
    "body", ["return (", "pass", "return unknown_name", "break", "import pytest\n    return x", "return '\0'"]
)
def test_what_cannot_be_a_fix_is_no_edit(body):
    assert editor("free").edit("\n    " + body) is None


def test_code_after_newer_syntax_with_an_accent_keeps_its_position():
    source = Source("m.py", 'x = t"é{a}ü" + first, t"ß" + second\n'.encode())
    assert {source.code(name) for name in source.nodes(ast.Name)} >= {"first", "second"}
