import pytest

from fleet_agent.agent.context.visible import Hidden, Visible
from fleet_agent.repo.workspace import Workspace
from tests.agent.editing import texts_after

GO = "package a\n\ntype Cart struct {\n\tn int\n}\n\nfunc (c Cart) One() int { return 1 }\n\nfunc (c Cart) Two() int { return 0 }\n"  # noqa: E501
RUST = (
    "struct Cart {\n    n: i32,\n}\n\nimpl Cart {\n    fn one(&self) -> i32 { 1 }\n    fn two(&self) -> i32 { 0 }\n}\n"
)
JS = "export class Cart {\n  one() { return 1; }\n  two() { return 0; }\n}\n"


@pytest.mark.parametrize(
    ("path", "old", "reply"),
    [
        ("a.go", GO, "type Cart struct {\n\tm int\n}\n\nfunc (c Cart) Two() int { return 2 }\n"),
        ("a.rs", RUST, "struct Cart {\n    m: i32,\n}\n\nimpl Cart {\n    fn two(&self) -> i32 { 2 }\n}\n"),
        ("a.rs", RUST, "fn two(&self) -> i32 { 2 }\n"),
        ("a.js", JS, "two() { return 2; }\n"),
    ],
)
def test_a_reply_replaces_the_definitions_that_it_names_and_no_others(repo, path, old, reply):
    workspace = Workspace(repo({path: old.encode()}))
    texts = texts_after(f"{path}\n```\n{reply}```\n", Visible(workspace.baseline, workspace, Hidden()), {})
    wanted = old.replace("0", "2")
    assert texts[path] == (wanted.replace("\tn ", "\tm ").replace(" n:", " m:") if "struct" in reply else wanted)
