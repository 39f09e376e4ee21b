"""Reading `manage.py test`. Django's runner is unittest's, so that writes the output here."""

import subprocess
import sys

import pytest

from fleet_agent.runners.django import DjangoTest
from fleet_agent.runners.output import Output
from fleet_agent.runners.registry import plan_for
from fleet_agent.runners.results import command_outcomes

TESTS = """
import unittest
from shop import cart

class Cart(unittest.TestCase):
    def test_crash(self):
        cart.total()

    def test_described(self):
        "It has a docstring."
        print("noise")

    @unittest.skip("later")
    def test_later(self):
        pass

    def test_rows(self):
        for n in (1, 2):
            with self.subTest(n=n):
                self.assertEqual(n, 1)
"""
FILES = {
    "shop/__init__.py": "",
    "shop/cart.py": "def total():\n    return {}['sum']\n",
    "shop/test_cart.py": TESTS,
    "shop/test_gone.py": "from shop.cart import gone\n",
}


def test_each_test_gets_a_result(repo):
    folder = repo(FILES)
    command = [sys.executable, "-u", "-m", "unittest", "-v"]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    files = {path: (folder / path).read_bytes() for path in FILES}
    outcomes = command_outcomes(DjangoTest(), Output(done.stdout, done.returncode, (), str(folder), files), ())
    assert {name.removeprefix("shop/test_cart.py::Cart::"): test.outcome for name, test in outcomes.items()} == {
        "test_crash": "failed",
        "test_described": "passed",
        "test_later": "skipped",
        "test_rows": "failed",
        "shop/test_gone.py": "broken",
        "(command)": "passed",
    }
    crash = outcomes["shop/test_cart.py::Cart::test_crash"]
    assert (crash.line, crash.error, crash.message) == (5, "KeyError", "KeyError: 'sum'")
    assert crash.frames == (("shop/test_cart.py", 6), ("shop/cart.py", 2))
    cut_short = Output(done.stdout.partition("=" * 70)[0], 0, (), str(folder), files)
    assert list(command_outcomes(DjangoTest(), cut_short, ())) == ["(command)"]


def test_the_first_test_is_read_though_a_migration_starts_its_line():
    printed = "  Applying shop.0001_initial...test_it (test_cart.Cart.test_it) ... ok\n\nRan 1 test in 0.1s\n\nOK\n"
    (test,) = DjangoTest().read(Output(printed, 0, files={"test_cart.py": b""}))
    assert (test.id, test.outcome) == ("test_cart.py::Cart::test_it", "passed")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python manage.py test shop.test_one -k sum", "python manage.py test web.shop.test_cart"),
        ("python web/manage.py test x --settings=a.b", "python web/manage.py test --settings=a.b shop.test_cart"),
        ("python manage.py test new && python manage.py test x", "python manage.py test web.shop.test_cart"),
        ("ruff check . && ./manage.py test x", "./manage.py test web.shop.test_cart"),
        ("cd web && make env && ./manage.py test x", "cd web && make env && ./manage.py test shop.test_cart && cd .."),
        ("ruff check . && jest", ""),
    ],
)
def test_the_other_tests_run_through_the_users_command(command, expected):
    assert plan_for(command, {}).runner.for_files(command, ["web/shop/test_cart.py"]) == expected


def test_a_test_in_another_language_is_not_for_django():
    assert DjangoTest().for_files("python manage.py test", ["web/cart.test.js"]) == ""
