"""Every way of writing an action gives the same value."""

import json

import pytest

from fleet_agent.agent.actions import Define, Delete, Edit, ListFiles, Malformed, Read, Run, Search, Stop, Write
from fleet_agent.agent.dialects.reply import actions_in
from fleet_agent.models.chat import ToolCall
from tests.chat_server import fenced, swap

PATH, OLD, NEW = "app/(shop)/[id]/route.js", "  a({x: 1});\n  b();", "  c('<b>, \"}');\n```\nREAD x"
ARGUMENTS = {"path": PATH, "old": OLD, "new": NEW}
PATCH = f"*** Begin Patch\n*** Update File: {PATH}\n@@\n-a\n+b\n*** End Patch"
XML = (
    "<function=edit>\n" + "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in ARGUMENTS.items()) + "</function>"
)
CALL = {"name": "edit", "arguments": ARGUMENTS}


@pytest.mark.parametrize("prose", ["{}", "I will change it. {}\nThat is all.", "{0}\n{0}"])
@pytest.mark.parametrize(
    "call",
    [
        f"<tool_call>\n{XML}\n</tool_call>",
        f"{XML}\n</tool_call>",
        f"<tool_call>\n{json.dumps(CALL)}\n</tool_call>",
        json.dumps(CALL, indent=2),
        f"\n```json\n{json.dumps(CALL)}\n```",
        json.dumps({"type": "function", "function": {"name": "edit", "arguments": json.dumps(ARGUMENTS)}}),
        f"[TOOL_CALLS]edit[ARGS]{json.dumps(ARGUMENTS)}",
        f"[TOOL_CALLS][{json.dumps(CALL)}]",
        f"<|channel|>commentary to=functions.edit <|constrain|>json<|message|>{json.dumps(ARGUMENTS)}<|call|>",
        "<tool_call>edit"
        + "".join(f"<arg_key>{k}</arg_key><arg_value>{v}</arg_value>" for k, v in ARGUMENTS.items())
        + "</tool_call>",
        "<|tool_call>call:edit{" + ",".join(f'{k}:<|"|>{v}<|"|>' for k, v in ARGUMENTS.items()) + "}<tool_call|>",
    ],
)
def test_a_call_in_text_is_read_in_each_models_syntax(prose, call):
    assert actions_in(prose.format(call)) == [Edit(PATH, OLD, NEW)] * prose.count("{")


@pytest.mark.parametrize(
    ("name", "arguments", "action"),
    [
        ("read_file", {"file_path": "a.py"}, Read("a.py")),
        ("repo_browser.open_file", {"path": "a.py", "line_start": 3, "line_end": "9"}, Read("a.py:3-9")),
        ("str_replace_editor", {"command": "view", "path": "a.py", "view_range": [3, 9]}, Read("a.py:3-9")),
        ("repo_browser.print_tree", {"path": "src/", "depth": 2}, ListFiles("src")),
        ("grep", {"pattern": "x", "path": "."}, Search("x")),
        ("str_replace", {"path": "a", "old_str": "x", "new_str": ""}, Edit("a", "x", "")),
        ("write_file", {"path": "a", "content": "x"}, Write("a", "x")),
        ("delete", {"path": "a"}, Delete("a")),
        ("container.exec", {"cmd": ["bash", "-lc", "ls | wc"]}, Run("ls | wc")),
        ("shell", {"command": ["grep", "a b"]}, Run("grep 'a b'")),
        ("apply_patch", {"input": PATCH}, Edit(PATH, "a\n", "b\n")),
        ("bash", {"command": f"apply_patch <<'EOF'\n{PATCH}\nEOF"}, Edit(PATH, "a\n", "b\n")),
        ("stop", {"reason": "The test is wrong."}, Stop("The test is wrong.")),
    ],
)
def test_a_native_call_may_use_the_names_that_its_model_was_trained_with(name, arguments, action):
    (found,) = actions_in("", [ToolCall(id="7", name=name, arguments=json.dumps(arguments))])
    assert type(found) is type(action) and vars(found) == vars(action) | {"call_id": "7", "is_call": True}


@pytest.mark.parametrize(
    ("name", "arguments", "reason"),
    [("fly", "{}", "no tool `fly`"), ("read", '{"path', "not valid JSON"), ("edit", '{"path": "a"}', "`old`")],
)
def test_a_bad_call_is_answered_with_its_cause(name, arguments, reason):
    (found,) = actions_in("", [ToolCall(id="7", name=name, arguments=arguments)])
    assert isinstance(found, Malformed) and reason in found.reason and found.call_id == "7"


@pytest.mark.parametrize(
    ("reply", "actions"),
    [
        ("1. READ `a.py` to see\n- **FIND** x + 1", [Read("a.py"), Search("x + 1")]),
        ("RUN echo `date` *\nSTOP: the test is wrong", [Run("echo `date` *"), Stop("the test is wrong")]),
        (f"DELETE {PATH}\nDELETE FROM users WHERE id = 1", [Delete(PATH)]),
        (f"{PATCH}\nRUN ls", [Edit(PATH, "a\n", "b\n"), Run("ls")]),
        ('It sends {"name": "Al", "input": 1}.', []),
        (swap("a.py", "READ x\n", XML + "\n"), [Edit("a.py", "READ x\n", XML + "\n")]),
        (f"a.json\n```\n{json.dumps(CALL)}\n```", [Define("a.json", json.dumps(CALL) + "\n")]),
    ],
)
def test_plain_lines_are_commands_only_outside_blocks(reply, actions):
    assert actions_in(reply) == actions


@pytest.mark.parametrize("label", ["{}", "`{}`:", "**File: {}**", "### {}"])
@pytest.mark.parametrize(
    "path", [PATH, "pages/[[...slug]].tsx", "routes/$id+page.svelte", "Dockerfile", "ci/.env.example"]
)
def test_any_path_can_name_a_block(label, path):
    assert actions_in(fenced("x\n", label.format(path))) == [Define(path, "x\n", "python")]


@pytest.mark.parametrize("inner", ["```python\nf()\n```", "```\nf()\n```", "```sh\na\n```\n\n```\nb\n```"])
def test_a_document_keeps_its_own_fences(inner):
    text = f"# Use\n\n{inner}\n\nThat is all.\n"
    actions = actions_in(f"docs/a.md\n```markdown\n{text}```\n\nThen:\n\n" + fenced("x\n", "a.py"))
    assert actions == [Define("docs/a.md", text, "markdown"), Define("a.py", "x\n", "python")]
