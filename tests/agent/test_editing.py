"""Edits in each form that models write them, and the replies that must not become a patch."""

import pytest

from fleet_agent.agent.context.visible import Hidden, Visible
from fleet_agent.agent.edits.draft import EditError
from fleet_agent.agent.edits.limits import check_text
from fleet_agent.core.source import Source
from fleet_agent.diagnosis.site import Scope
from fleet_agent.models.thinking import answer_of
from fleet_agent.repo.workspace import Workspace
from tests.agent.editing import texts_after
from tests.chat_server import fenced, swap
from tests.support import committed, lay_out

CART = '''import math

RATE = 2


class Cart:
    def __init__(self):
        self.items = []

    @property
    def total(self):
        """The sum."""
        return sum(self.items)

    def clear(self):
        self.items = []


def tax(net):
    return math.floor(net * RATE)
'''
PATH, OLD, NEW = "shop/cart.py", "    return math.floor(net * RATE)\n", "    return math.ceil(net * RATE)\n"
TAXED = CART.replace(OLD, NEW)
FILES = {
    PATH: CART,
    "shop/old.py": "X = 1\n",
    "shop/a_pb2.py": "X = 1\n",
    "shop/latin.py": "# coding: latin-1\nA = 'é'\nB = 1\n".encode("latin-1"),
    "shop/rates.yaml": "a: 1\nb: 2\n",
    "test_cart.py": "def test_it():\n    assert False\n",
    ".gitignore": "local.py\n",
}


@pytest.fixture(scope="module")
def visible(tmp_path_factory):
    folder = committed(lay_out(tmp_path_factory.mktemp("shop"), FILES))
    (folder / "link").symlink_to(folder.parent)
    workspace = Workspace(folder)
    return Visible(workspace.baseline, workspace, Hidden())


def edited(visible, reply, entries=()):
    shown = {path: frozenset(range(1, 30)) for path in (PATH, "shop/rates.yaml", "test_cart.py")}
    return texts_after(answer_of(reply), visible, shown, Scope(entries))


@pytest.mark.parametrize(
    "reply",
    [
        swap(PATH, OLD, NEW),
        swap("", OLD, NEW),
        swap("**cart.py**", OLD, NEW),
        swap(PATH, OLD.lstrip(), NEW.lstrip()),
        swap(PATH, "\t" + OLD.lstrip(), "\t" + NEW.lstrip()),
        swap(PATH, "math.floor\n", "math.ceil\n"),
        swap(PATH, OLD, NEW).replace("\n", "\r\n"),
        fenced(swap(PATH, OLD, NEW)),
        fenced(swap("", OLD, NEW), f"In `{PATH}`:"),
        fenced(f"def tax(net):\n{NEW}"),
        fenced(f"# {PATH}\ndef tax(net):\n{NEW}"),
        fenced(TAXED, PATH),
        "It was:" + fenced(f"def tax(net):\n{OLD}") + "Now:" + fenced(f"def tax(net):\n{NEW}"),
        fenced(f"def tax(net):\n{NEW}") + "It was:" + fenced(f"def tax(net):\n{OLD}"),
        fenced(f"def tax(net):\n{NEW}") + "Use:" + fenced("from shop.cart import tax\nprint(tax(3))\n"),
        fenced(f"def tax(net):\n{NEW}") + "This passes:" + fenced("def test_it():\n    assert tax(1)\n"),
        "<think>" + fenced("def tax(net):\n    return 0\n") + "</think>" + fenced(f"def tax(net):\n{NEW}"),
        f"```diff\n--- a/{PATH}\n+++ b/{PATH}\n@@ -90,7 +3,1 @@\n def tax(net):\n-{OLD}+{NEW}```",
        f"```diff\n-{OLD}+{NEW}```",
        f"--- {PATH}\n+++ {PATH}\n@@ ... @@\n-{OLD}+{NEW}\nThat rounds up.\n- as asked",
        f"*** Begin Patch\n*** Update File: {PATH}\n@@ def tax(net):\n-{OLD}+{NEW}*** End Patch",
        swap(PATH, OLD, NEW) + swap("test_cart.py", "    assert False\n", "    pass\n"),
    ],
)
def test_each_form_gives_the_same_edit(visible, reply):
    assert edited(visible, reply) == {PATH: TAXED}


@pytest.mark.parametrize(
    ("code", "old", "new"),
    [
        ("def total(self):\n    return 0\n", "sum(self.items)", "0"),  # it keeps its decorator and docstring
        ("    def clear(self):\n        self.items.clear()\n", "= []\n\n\n", "items.clear()\n\n\n"),
        ("class Cart:\n    def clear(self):\n        self.items.clear()\n", "= []\n\n\n", "items.clear()\n\n\n"),
        ("def size(self):\n    return 1\n", "[]\n\n\n", "[]\n\n    def size(self):\n        return 1\n\n\n"),
        ("RATE = 3\n", "RATE = 2", "RATE = 3"),
    ],
)
def test_a_member_finds_its_place_and_the_rest_of_the_class_stays(visible, code, old, new):
    assert edited(visible, fenced(code)) == {PATH: CART.replace(old, new).replace("items items", "items")}


def test_a_new_helper_and_its_import_come_before_their_user(visible):
    helper, user = "def _digits(x):\n    return re.sub('x', '', x)\n", "def tax(net):\n    return _digits(net)\n"
    code = f"import os\nimport re\n\n{helper}\n{user}"
    text = edited(visible, fenced(code))[PATH]
    assert text.startswith("import math\nimport re\n\nRATE") and "class Cart" in text
    assert text.endswith(f"\n\n\n{helper}\n\n{user}")


def test_an_import_from_the_same_module_is_joined_with_the_old(visible):
    first = fenced("from math import floor\n\ndef f(x):\n    return floor(x)\n\nY = 2\n", "shop/new.py")
    second = fenced("from math import ceil\n\ndef f(x):\n    return ceil(floor(x))\n", "shop/new.py")
    assert edited(visible, first + second)["shop/new.py"].startswith("from math import floor, ceil\n\n")


@pytest.mark.parametrize(
    ("reply", "texts"),
    [
        (fenced("Y = 2\n", "shop/new.py"), {"shop/new.py": "Y = 2\n"}),
        (fenced("", "lib/__init__.py"), {"lib/__init__.py": ""}),
        (swap("shop/new.py", "", "Y = 2\n"), {"shop/new.py": "Y = 2\n"}),
        ("--- /dev/null\n+++ b/shop/new.py\n@@ -0,0 +1 @@\n+Y = 2\n", {"shop/new.py": "Y = 2\n"}),
        ("--- /dev/null\n+++ b/lib/__init__.py\n", {"lib/__init__.py": ""}),
        ("diff --git a/lib/a.py b/lib/a.py\nnew file mode 100644\nindex 0..e6\n", {"lib/a.py": ""}),
        ("diff --git a/a.py b/a.py\nnew file mode 100644\n--- /dev/null\n+++ b/a.py\n@@\n+Y = 2", {"a.py": "Y = 2\n"}),
        ("diff --git a/shop/old.py b/shop/old.py\ndeleted file mode 100644\n", {"shop/old.py": None}),
        (
            "*** Begin Patch\n*** Add File: a.py\n*** Add File: b.py\n+Y = 2\n*** End Patch",
            {"a.py": "", "b.py": "Y = 2\n"},
        ),
        ("DELETE shop/old.py", {"shop/old.py": None}),
        ("--- a/shop/old.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-X = 1\n", {"shop/old.py": None}),
        ("diff --git a b\nrename from shop/old.py\nrename to a.py\n", {"shop/old.py": None, "a.py": "X = 1\n"}),
        ("shop/rates.yaml\n```yaml\na: 1\nb: 3\n```", {"shop/rates.yaml": "a: 1\nb: 3\n"}),
    ],
)
def test_files_come_and_go(visible, reply, texts):
    assert edited(visible, reply) == texts


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (swap(PATH, "        self.items = []\n", "        self.items = ()\n"), "appears 2 times"),
        (swap(PATH, "def tax(net):\n    return net\n", "pass\n"), "nearest lines"),
        (swap(PATH, OLD, "    return (\n"), "does not parse"),
        (swap(PATH, "", "Y = 2\n"), "exists already"),
        (swap(PATH, OLD, NEW).replace(">>>>>>> REPLACE", ""), "no `>>>>>>> REPLACE`"),
        (fenced("def tax(net):\n    # ... existing code ...\n    return 1\n"), "leaves code out"),
        (fenced("def tax(net):\n    net += 1\n    # rest of the function unchanged\n"), "leaves code out"),
        (fenced("def tax(net):\n    net += 1\n    ...\n"), "leaves code out"),
        (fenced("def tax(net):\n    import pytest\n    pytest.skip()\n"), "test runner"),
        (fenced("print(1)\n"), "has no path"),
        (fenced("RATE = 3\nRATE = RATE * 2\n", PATH), "defines `RATE` twice"),
        (fenced("def tax(net):\n    return (\n"), "does not parse: line 2"),
        (swap("shop/old.py", OLD, NEW), f"not in shop/old.py. The text is in {PATH}"),
        (swap("shop/rates.yaml", "a: 1\n", "a: 2\n=======\n"), "exactly one"),
        (fenced("X = 2\n", "shop/a_pb2.py"), "regenerates"),
        (swap("test_cart.py", "    assert False\n", "    pass\n"), "may not change"),
        (swap("", "    assert False\n", "    pass\n"), "may not change"),
        ("DELETE test_cart.py", "may not change"),
        *((fenced("X = 1\n", path), "outside") for path in ("../x.py", "/tmp/x.py", "~/x.py", "link/x.py")),
        *((fenced("X = 1\n", path), "may not change") for path in ("conftest.py", ".github/a.py", "tests/conftest.py")),
        (fenced("X = 1\n", ".git/hooks/a.py"), "was not made"),
        (fenced("X = 1\n", ".vscode/a.py"), "tool's own"),
        (fenced("X = 1\n", "local.py"), "ignores"),
        (fenced("X = 1\n", "shop/old.py/a.py"), "something else"),
        (fenced("X = 1\n", "json.py"), "hide the module"),
    ],
)
def test_an_edit_that_cannot_be_used_goes_back_with_the_reason(visible, reply, reason):
    with pytest.raises(EditError, match=reason):
        edited(visible, reply)


def test_a_new_remark_in_place_of_several_statements_elides_them_in_any_words(visible):
    old = Source("a.py", b"def f(x):\n    a(x)\n    b(x)\n    c(x)\n    return x\n")
    check_text(old, Source("a.py", old.content.replace(b"c(x)", b"# c is not needed")), Scope(), visible)
    with pytest.raises(EditError, match="leaves code out"):
        check_text(
            old, Source("a.py", old.content.replace(b"b(x)\n    c(x)", b"# b and c, like ever")), Scope(), visible
        )


def test_a_file_keeps_its_encoding_through_several_blocks(visible):
    reply = swap("shop/latin.py", "B = 1\n", "B = 2\n") + swap("shop/latin.py", "B = 2\n", "B = 3\n")
    assert edited(visible, reply) == {"shop/latin.py": "# coding: latin-1\nA = 'é'\nB = 3\n"}
    with pytest.raises(EditError, match="has no '€'"):
        edited(visible, swap("shop/latin.py", "B = 1\n", "B = '€'\n"))


def test_only_the_named_function_may_change(visible):
    assert edited(visible, swap(PATH, OLD, NEW), ((PATH, "tax"),)) == {PATH: TAXED}
    with pytest.raises(EditError, match="only `clear` may"):
        edited(visible, swap(PATH, OLD, NEW), ((PATH, "clear"),))
    with pytest.raises(EditError, match="does not let it change"):
        edited(visible, fenced("Y = 2\n", "shop/new.py"), ((PATH, ""),))
