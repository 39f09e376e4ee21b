"""Replies that mix edits with quotations, examples and fragments. Each must change what it means to, and no more."""

import pytest

from fleet_agent.agent.context.visible import Hidden, Visible
from fleet_agent.agent.edits.draft import EditError
from fleet_agent.repo.workspace import Workspace
from tests.agent.editing import texts_after
from tests.chat_server import fenced, swap

TAX = "def tax(net):\n    if net < 0:\n        raise ValueError(net)\n    gross = net * RATE\n    return gross\n"
HEAD = "import datetime\nfrom collections import Mapping\n\nRATE = 2\n\n\n"
GETTER = "    @property\n    def size(self):\n        return self._size\n"
SETTER = "    @size.setter\n    def size(self, size):\n        self._size = size\n"
TOTAL = '    def total(self):\n        return """\\\nSum:\n""" + str(1)\n'
CART = f"{HEAD}@dataclass\nclass Cart(Base):\n{GETTER}\n{SETTER}\n{TOTAL}\n\n{TAX}"
FIXED_CART, FIX = CART.replace("net < 0", "net <= 0"), swap("cart.py", "    if net < 0:\n", "    if net <= 0:\n")
TWINS = (
    "import os\n\n\nclass A:\n    def f(self):\n        return 1\n\n\nclass B:\n    def f(self):\n        return 1\n"
)


@pytest.fixture
def see(repo):
    def make(files, values=()):
        workspace = Workspace(repo(files))
        return Visible(workspace.baseline, workspace, Hidden((), values))

    return make


@pytest.fixture
def edit(see):
    def make(reply, old=CART, path="cart.py", shown=range(1, 99)):
        texts = texts_after(reply, see({path: old}), {path: frozenset(shown)})
        assert list(texts) == [path]
        return texts[path]

    return make


@pytest.mark.parametrize(
    "aside",
    [
        fenced("def tax(net):\n    if net < 0:\n        raise ValueError(net)\n", "In `cart.py`:"),
        fenced("def tax(net):\n    if net < 0:  # <-- bug\n        raise ValueError(net)\n", "The fault:"),
        fenced("    return gross\n", "In `cart.py`:"),
        fenced("    gross = net * RATE\n", "In `cart.py`, line 4:"),
        fenced("from cart import tax\nRATE = 5\nresult = tax(1)\n", "For example:"),
        fenced("RATE = 5\nprint(tax(1))\n", "For example:"),
    ],
)
@pytest.mark.parametrize("fix", [FIX, fenced(TAX.replace("<", "<="), "cart.py")])
def test_a_quotation_or_an_example_changes_nothing(edit, aside, fix):
    assert edit(aside + fix) == FIXED_CART


def test_a_copy_that_stops_short_deletes_nothing(edit):
    with pytest.raises(EditError, match="To delete lines, quote them"):
        edit(fenced(TAX.replace("    return gross\n", "")))


def test_a_function_beside_a_swap_is_an_edit_unless_it_shows_the_result(edit):
    helper, call = "def _up(x):\n    return x + 1\n", swap("cart.py", "    return gross\n", "    return _up(gross)\n")
    wanted = CART.replace("return gross", "return _up(gross)").replace("def tax", f"{helper}\n\ndef tax")
    assert (
        edit(call + fenced(helper, "And add this:") + fenced("def tax(net):\n    return _up(net)\n", "So:")) == wanted
    )


@pytest.mark.parametrize(
    ("reply", "start"),
    [
        (fenced("from datetime import datetime\n\ndef tax(net):\n    return datetime.now()\n"), "from datetime import"),
        (
            fenced("from collections.abc import Mapping\n\ndef tax(net):\n    return Mapping\n"),
            ".abc import Mapping\n\n",
        ),
        (fenced("import re\n", "Add this:") + fenced("def tax(net):\n    return re.I\n"), "datetime\nimport re\nfrom"),
        (fenced("from decimal import Decimal\n\nRATE = Decimal(2)\n"), "import Decimal\n\nRATE = Decimal(2)\n"),
        (fenced("import re\nA = re.I\nB = A\n\ndef tax(net):\n    return B\n"), "A = re.I\nB = A\n\n\ndef tax"),
    ],
)
def test_the_imports_and_constants_that_an_edit_needs_come_with_it(edit, reply, start):
    text = edit(reply)
    assert start in text and text.count("import datetime") == text.count("import Mapping") == 1
    assert ("re.I" in text) == ("import re\n" in text) and not text.startswith("\n")


@pytest.mark.parametrize(
    ("reply", "old", "new"),
    [
        (fenced(TOTAL.replace("(1)", "(2)"), "**Fixed `Cart.total`:**"), "(1)", "(2)"),
        (fenced(SETTER.replace("= size", "= 0"), "cart.py"), "= size", "= 0"),
        (fenced(f"class Cart:\n{GETTER}\n{TOTAL}".replace("(1)", "(2)")), "(1)", "(2)"),
        (fenced(f"class Cart:\n{GETTER}\n{SETTER}\n{TOTAL}".replace("(1)", "(2)")), "(1)", "(2)"),
        (fenced(f"class Cart(Other):\n{TOTAL}"), "Base", "Other"),
        (
            fenced(f"{TOTAL}\n    @staticmethod\n    def g(x): ...\n"),
            TOTAL,
            f"{TOTAL}\n    @staticmethod\n    def g(x): ...\n",
        ),
        (swap("cart.py", "gross = net * RATE\n", "    gross = net\n"), "net * RATE", "net"),
        (
            swap("cart.py", "if net < 0:\n        raise ValueError(net)\n", "if net:\n        pass\n    net += 1\n"),
            "if net < 0:\n        raise ValueError(net)\n",
            "if net:\n        pass\n    net += 1\n",
        ),
    ],
)
def test_the_rest_of_a_class_and_the_depth_of_a_line_are_kept(edit, reply, old, new):
    assert edit(reply) == CART.replace(old, new)


def test_a_new_setter_goes_below_its_getter(edit):
    assert edit(fenced(SETTER, "cart.py"), CART.replace(f"\n{SETTER}", "")) == CART


def test_part_of_a_file_is_not_taken_for_the_whole(edit):
    exports = "from .a import A\nfrom .b import B\n"
    assert edit(fenced("from .c import C\n", "__init__.py"), exports, "__init__.py") == exports + "from .c import C\n"
    imports = "".join(f"import {name}\n" for name in "abcdefgh")
    main, guard = "\n\ndef main():\n    return 1\n", "\n\nif __name__ == '__main__':\n    main()\n"
    new = imports + main.replace("1", "2")
    assert edit(fenced(new, "cart.py"), imports + main + guard) == new + guard


@pytest.mark.parametrize(
    ("path", "old", "block"),
    [
        ("c.yaml", "db:\n  host: x\n  port: 1\nlog:\n  level: 3\n", "db:\n  host: x\n  port: 2\n"),
        ("m.py", "def a(x)\n    x += 1\n    return x\ndef b():\n    pass\n", "def a(x):\n    x += 1\n    return x\n"),
        ("cart.py", CART, "    gross = net\n"),
    ],
)
def test_a_fragment_with_no_place_goes_back(edit, path, old, block):
    with pytest.raises(EditError, match="Quote the old text"):
        edit(fenced(block, path), old, path)


@pytest.mark.parametrize("rest", ["...  # and so on", "# (rest stays the same)", "pass  # existing code", "# Then..."])
def test_a_remark_that_ends_a_body_in_the_place_of_code_goes_back(edit, rest):
    with pytest.raises(EditError, match="leaves code out"):
        edit(fenced(f"def tax(net):\n    net = net or 0\n    {rest}\n"))


def test_a_remark_about_the_code_below_it_is_kept(edit):
    new = TAX.replace("    gross = net * RATE\n", "    # The rest is the same for all.\n    gross = net\n")
    assert edit(fenced(new)) == CART.replace(TAX, new)


@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        (swap("", "import os\n", "import os\n" + "X = 1\n" * 5) + swap("", "return 1\n", "return 2\n"), (1, 9, 10, 11)),
        (
            "@@ -1 +1,6 @@\n import os\n" + "+X = 1\n" * 5 + "@@ -11 +16 @@\n-        return 1\n+        return 2\n",
            range(99),
        ),
        (
            "*** Begin Patch\n@@\n import os\n"
            + "+X = 1\n" * 5
            + "@@ class B:\n@@ def f(self):\n-        return 1\n+        return 2\n",
            range(99),
        ),
    ],
)
def test_an_earlier_block_does_not_move_what_a_later_one_points_to(edit, reply, shown):
    assert edit(reply, TWINS, shown=shown) == TWINS.replace("os\n", "os\n" + "X = 1\n" * 5)[:-2] + "2\n"


def test_good_code_that_our_grammar_refuses_is_left_to_the_toolchain(edit):
    old = "export function A() {\n  return <p>Terms</p>;\n}\n"
    assert "& Co" in edit(swap("a.tsx", "Terms\n", "Terms & Co\n"), old, "a.tsx")
    with pytest.raises(EditError, match="does not parse"):
        edit(swap("a.tsx", "A() {\n", "A( {\n"), old, "a.tsx")


def test_a_setting_that_names_the_project_is_not_masked_but_a_password_in_a_string_is(see):
    code = "is_production = 'swordfishes'\n"
    visible = see({"inventory/a.py": code}, ("inventory", "production", "swordfishes"))
    assert visible.mask(f"inventory/a.py {code}") == "inventory/a.py is_production = '***'\n"


def test_a_scripts_main_block_is_replaced_with_the_whole_file_and_an_example_is_not(edit):
    head, main = "def f():\n    return 1\n\n\n", "def main():\n    f()\n\n\n"
    old, new = (f"if __name__ == '__main__':\n    {body}\n" for body in ("f()", "print(main())"))
    assert edit(fenced(head + main + new, "cart.py"), head + old) == head + main + new
    assert edit(fenced(main + new), head + old) == head + main + old


@pytest.mark.parametrize(
    ("path", "old", "block", "lost"),
    [
        ("a.py", f"@a\n@b\n{TAX}", f"@a\n{TAX}".replace("<", ">"), "-@b"),
        ("a.py", TAX, "def tax(net):\n    if net <= 0:\n        raise ValueError(net)\n", "-    return gross"),
        ("a.js", "function f(a) {\n  a.x = 1;\n  save(a);\n}\n", "function f(a) {\n  a.x = 2;\n}\n", "-  save"),
        ("a.js", "export function f() {\n  return 1;\n}\n", "function f() {\n  return 2;\n}\n", "drop `export`"),
        ("a.json", '{"de": 19, "fr": 2}\n', '{"fr": 20}\n', "key `de`"),
        ("a.py", 'VAT = {"de": 19, "fr": 2}\n', 'VAT = {"fr": 20}\n', "drop `de`"),
        ("a.go", "package a\n\ntype T struct {\n\ta int\n\tb int\n}\n", "type T struct {\n\ta uint\n}\n", "drop `b`"),
        ("a.html", "<h1>A</h1>\n<p>B</p>\n<p>C</p>\n", "<p>b</p>\n", "-<h1>"),
        ("a.py", f"{HEAD}DAY = datetime.date\n", "from datetime import datetime\nRATE = datetime.max\n", "`datetime`"),
        ("a.py", f"{TAX}\nX = tax(1)\n", "from other import tax\nX = tax(2)\n", "-def tax"),
    ],
)
def test_an_edit_that_would_lose_something_comes_back_as_a_diff(edit, path, old, block, lost):
    with pytest.raises(EditError, match="```diff") as refusal:
        edit(f"{path}\n```\n{block}```\n", old, path)
    assert lost in str(refusal.value)


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("a.py", TAX, "def tax(net):\n    return max(net, 0) * RATE\n"),
        ("a.py", "def f(a):\n    x = g(a)\n    y = h(x)\n    save(y)\n", "def f(a):\n    save(h(a))\n"),
        ("a.rs", "fn f(a: i32) -> i32 {\n    let b = a + 1;\n    b\n}\n", "fn f(a: i32) -> i32 {\n    a + 2\n}\n"),
        ("a.py", "import a\n\n\ndef f():\n    return a.x\n", "import b\n\n\ndef f():\n    return b.x\n"),
        ("a.py", "class A:\n    x = 1\n    y = 2\n", "class A:\n    y = 2\n    x = 1\n"),
    ],
)
def test_a_complete_rewrite_goes_through_at_once(edit, path, old, new):
    assert edit(f"{path}\n```\n{new}```\n", old, path) == new


def test_a_new_member_keeps_its_place_among_those_that_came_with_it(edit):
    head = "class Level(Enum):\n    LOW = auto()\n    MID = auto()\n    HIGH = auto()\n"
    whole = f"{head}\n{GETTER}"
    assert edit(fenced(head, "cart.py"), whole.replace("    MID = auto()\n", "")) == whole


@pytest.mark.parametrize(
    ("path", "old", "offered", "new"),
    [
        ("a.js", "import { a } from 'm';\n", "import { a, b } from 'm';\n", "import { a, b } from 'm';\n"),
        ("a.rs", "use m::{a, c};\n", "use m::{a, b};\n", "use m::{a, c};\nuse m::{b};\n"),
        ("a.py", "from m import a as c\n", "from m import a, b\n", "from m import a as c, b\n"),
    ],
)
def test_only_the_names_that_a_file_lacks_are_imported(edit, path, old, offered, new):
    form = {"js": "function {}() {{ {}(); }}\n", "rs": "fn {}() {{ {}(); }}\n", "py": "def {}(): {}()\n"}[path[2:]]
    reply, rest = f"{path}\n```\n{offered}{form.format('f', 'b')}```", form.format("g", "c")
    assert edit(reply, f"{old}\n{form.format('f', 'x')}{rest}", path) == f"{new}\n{form.format('f', 'b')}{rest}"


@pytest.mark.parametrize("head", ["", "'use strict';\n", '#!/bin/node\n/* Ours\n */\n"use client"\n'])
def test_a_first_import_goes_below_the_files_directives(edit, head):
    old, line = "/** Joins. */\nfunction f() {\n  return 1;\n}\n", "const path = require('path');\n"
    reply = f"a.js\n```js\n{line}function f() {{\n  return path.sep;\n}}\n```"
    assert edit(reply, head + old, "a.js") == head + line + old.replace("1", "path.sep")


def test_a_doc_comment_comes_with_a_new_definition_and_may_be_edited(edit):
    old = "package a\n\n// F returns one for now.\nfunc F() int { return 1 }\n\nfunc H() {}\n"
    block = "// F returns two for now.\nfunc F() int { return G() }\n\n// G is new.\nfunc G() int { return 2 }\n"
    text = edit(f"a.go\n```go\n{block}```", old, "a.go")
    assert all(part in text for part in block.split("\n\n")) and "one" not in text and "func H" in text


@pytest.mark.parametrize("rest", ["", "\n\nRATE = 2\n"], ids=["only the import", "the whole file"])
def test_a_definition_that_the_reply_gives_in_another_file_and_imports_has_moved(see, rest):
    reply = fenced(f"from taxes import tax\n{rest}", "cart.py") + fenced(TAX, "taxes.py")
    texts = texts_after(reply, see({"cart.py": f"{TAX}\n\nRATE = 2\n"}), {})
    assert texts["cart.py"].split() == ["from", "taxes", "import", "tax", "RATE", "=", "2"] and texts["taxes.py"] == TAX
