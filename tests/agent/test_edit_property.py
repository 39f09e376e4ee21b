"""Whatever the reply, nothing changes that it did not name."""

import random
from collections import Counter

from fleet_agent.agent.actions import EditAction
from fleet_agent.agent.context.visible import Hidden, Visible
from fleet_agent.agent.dialects.reply import actions_in
from fleet_agent.agent.edits.apply import apply_edits
from fleet_agent.diagnosis.site import Scope
from fleet_agent.repo.workspace import Workspace
from tests.chat_server import fenced, swap

VERBS = ("open_account", "charge", "notify_everyone", "write_log")


def function(name, indent=""):
    lines = [f"@route('{name}')", f"@guard_{name}", f"def {name}({'self' if indent else 'x'}):"]
    lines += [f"    {verb}({name[-1] * (2 + 3 * n)}, {name}, 1)" for n, verb in enumerate(VERBS)]
    return [f"{indent}{line}\n" for line in lines]


def parts_of(stem):
    """Return the file's parts, each a list of lines. No line appears twice in the repository."""
    methods = [function(f"{stem}_{name}", "    ") for name in "mn"]
    table = [f"{stem.upper()} = {{\n", *(f"    '{stem}{key}': 1,\n" for key in "xyz"), f"}}  # {stem}\n"]
    register = [f"register({stem}_f, 1)\n"]
    return [
        [f"import {stem}_signals\n"],
        table,
        function(f"{stem}_f"),
        [f"class {stem.title()}:\n"],
        *methods,
        register,
    ]


PARTS = {f"{stem}.py": parts_of(stem) for stem in ("shop", "bank")}
PARTS["rates.yaml"] = [[f"{key}: 1\n"] for key in ("de", "fr", "it", "es")]
FILES = {path: "".join(line for part in parts for line in part) for path, parts in PARTS.items()}


def careless_edit(rng):
    """Return a reply that means to change one line and copies the rest carelessly, with its label and that line."""
    path = rng.choice(list(PARTS))
    part = rng.choice([part for part in PARTS[path] if any("1" in line for line in part)])
    old = rng.choice([line for line in part if "1" in line])
    new, label = old.replace("1", "2"), rng.choice([path, path, path, "", rng.choice(list(PARTS))])
    if rng.random() < 0.25:
        return swap(label, old, new), label, old
    lines = []
    for each in rng.choice([[part], PARTS[path], [p for p in PARTS[path] if p is part or rng.random() < 0.7]]):
        kept = list(each)
        if rng.random() < 0.3 and len(each) == 7:  # a function loses a decorator, or its end
            del kept[rng.choice([slice(1, 2), slice(0, 2), slice(4, None), slice(6, None)])]
        elif rng.random() < 0.3 and len(each) == 5:  # a table loses a key
            del kept[rng.randrange(1, 4)]
        lines += kept
    return fenced("".join(lines).replace(old, new), label), label, old


def test_only_the_line_that_a_reply_rewrites_can_change(repo):
    workspace = Workspace(repo(FILES))
    visible, shown = Visible(workspace.baseline, workspace, Hidden()), dict.fromkeys(FILES, frozenset(range(99)))
    rng, seen = random.Random(0), Counter()
    for _ in range(400):
        reply, label, old = careless_edit(rng)
        actions = [action for action in actions_in(reply) if isinstance(action, EditAction)]
        edited = apply_edits(actions, {}, visible, Scope(), shown)
        seen["applied" if edited.texts else "diff" if "```diff" in edited.refusal else "other"] += 1
        assert edited.texts or edited.refusal or edited.notes, reply
        assert not (edited.texts and edited.refusal), reply
        for path, text in edited.texts.items():
            assert path == (label or path), reply
            assert set(FILES[path].splitlines(True)) - set(text.splitlines(True)) <= {old}, reply
    assert seen["applied"] > 120 and seen["diff"] > 40, seen
