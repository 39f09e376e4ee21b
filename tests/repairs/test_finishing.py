"""A change to what a function gives is carried through to its callers, tested or not."""

import pytest

import fleet_agent
from tests.support import changed_lines, committed, lay_out

pytestmark = pytest.mark.usefixtures("no_model")
METHOD = "class Box:\n    def size(self):\n        return 4\n"
PROPERTY = METHOD.replace("    def", "    @property\n    def")
PLAIN = "def size():\n    return 4\n"
RECORD = "from types import SimpleNamespace\n\n\n"
# The definition before and after, and a caller's first line before and after.
CHANGES = {
    "to property": (METHOD, PROPERTY, "n = box.Box().size()", "n = box.Box().size"),
    "from property": (PROPERTY, METHOD, "n = box.Box().size", "n = box.Box().size()"),
    "to coroutine": (PLAIN, f"async {PLAIN}", "n = box.size().real", "n = (await box.size()).real"),
    "from coroutine": (f"async {PLAIN}", PLAIN, "n = await box.size()", "n = box.size()"),
    "pair": (PLAIN, PLAIN.replace("4", "'cm', 4"), "n = box.size()", "_, n = box.size()"),
    "pair in an expression": (PLAIN, PLAIN.replace("4", "4, 'cm'"), "n = abs(box.size())", "n = abs(box.size()[0])"),
    "longer tuple": (
        PLAIN.replace("4", "4, 5"),
        PLAIN.replace("4", "4, 9, 5"),
        "n, m = box.size()",
        "n, _, m = box.size()",
    ),
    "record": (
        RECORD + PLAIN,
        RECORD + PLAIN.replace("4", "SimpleNamespace(cm=4)"),
        "n = box.size()",
        "n = box.size().cm",
    ),
    "generator": (
        PLAIN.replace("4", "[4]"),
        PLAIN.replace("return", "yield"),
        "n = box.size()[0]",
        "n = list(box.size())[0]",
    ),
    "field": (
        RECORD + PLAIN.replace("4", "{'w': 4}"),
        RECORD + PLAIN.replace("4", "SimpleNamespace(w=4)"),
        "n = box.size()['w']",
        "n = box.size().w",
    ),
    "parameter": (PLAIN, "def size(side):\n    return side\n", "n = box.size()", "n = box.size(4)"),
    "key": (
        PLAIN.replace("4", "{'w': 4}"),
        PLAIN.replace("4", "{'width': 4}"),
        "n = box.size()['w']",
        "n = box.size()['width']",
    ),
}


@pytest.mark.parametrize("kind", CHANGES)
def test_the_callers_follow_and_other_functions_of_that_name_stay(repo, kind):
    old, new, before, after = CHANGES[kind]
    caller = f"import box\n\n\nasync def doubled():\n    {before}\n    return n * 2\n"
    files = {
        "box.py": old,
        "tested.py": caller,
        "untested.py": caller,
        "other.py": "from elsewhere import size\n\n\ndef wide():\n    return size(1) + 1\n\n\nW = {}.get('w')\n",
        "test_it.py": "import asyncio, tested\ndef test_it():\n    assert asyncio.run(tested.doubled()) == 8\n",
    }
    result = fleet_agent.fix(lay_out(committed(repo(files)), {"box.py": new}))
    assert (result.status, result.confidence, result.generators) == ("solved", "high", ["history"]), result
    assert changed_lines(result) == [f"-    {before}", f"+    {after}"] * 2


def test_a_method_with_a_common_name_is_followed_only_on_its_own_class(repo):
    cart = "class Cart:\n    def add(self, n):\n        return n\n"
    user = (
        "from cart import Cart\n\n\ndef tested():\n    seen = set()\n    seen.add(1)\n    full = Cart()\n"
        "    return full.add(3)\n\n\ndef untested(cart: Cart, full):\n    full.add(1)\n    return cart.add(4)\n"
    )
    files = {
        "cart.py": cart,
        "user.py": user,
        "test_it.py": "import user\ndef test_it():\n    assert user.tested() == 3\n",
    }
    result = fleet_agent.fix(lay_out(committed(repo(files)), {"cart.py": cart.replace("add", "put")}))
    assert changed_lines(result)[1::2] == ["+    return full.put(3)", "+    return cart.put(4)"]


def test_a_handler_also_catches_what_is_now_raised(repo):
    old = "def number(text):\n    if not text:\n        raise ValueError('empty')\n    return int(text)\n"
    new = "class Empty(Exception):\n    pass\n\n\n" + old.replace("ValueError", "Empty")
    user = (
        "import parse\n\n\ndef safe(text):\n    try:\n        return parse.number(text)\n"
        "    except ValueError:\n        return 0\n"
    )
    files = {
        "parse.py": old,
        "user.py": user,
        "test_it.py": "import user\ndef test_it():\n    assert user.safe('') == 0\n",
    }
    result = fleet_agent.fix(lay_out(committed(repo(files)), {"parse.py": new}))
    assert changed_lines(result) == [
        "+from parse import Empty",
        "-    except ValueError:",
        "+    except (ValueError, Empty):",
    ]
