"""The final check also runs the tests that the task leaves out."""

import itertools
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

import fleet_agent
from fleet_agent.core.baseline import Baseline
from fleet_agent.core.meter import Meter
from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.pipeline.inspection import inspect
from fleet_agent.pipeline.intake import repo_context
from fleet_agent.sandbox.local import LocalSandbox
from fleet_agent.sandbox.pool import Pool
from fleet_agent.suite import breakage, other_tests
from fleet_agent.suite.affected import affected_tests
from fleet_agent.suite.jobs import Jobs
from tests.chat_server import fenced, in_turn
from tests.support import verify

AGE = {
    "age.py": "def adult(age):\n    return age >= 21\n",
    "tests/unit/test_age.py": "from age import adult\ndef test_edge():\n    assert adult(18)\n",
    "tests/api/test_signup.py": "from age import adult\ndef test_child():\n    assert not adult(9)\n",
}
RIGHT, WRONG = ({"age.py": f"def adult(age):\n    return {body}\n".encode()} for body in ("age >= 18", "True"))
CHILD = "tests/api/test_signup.py::test_child"
SLOW = "tests/a/test_slow.py"
SLEEPS = "import time\ndef test_a():\n    time.sleep(25)\ndef test_b():\n    pass\n"


def verdicts(folder, arguments, patches, **settings):
    """Returns each patch's refusal, and the last one's verification."""
    context = repo_context(folder, arguments, settings)
    with closing(Pool(context.sandboxes(print), 1, Meter())) as pool:
        found = inspect(context, pool, "local", print)
        failing = list(found.baseline.suite.failing)
        results = [verify(found.suite, found.baseline, patch, failing) for patch in patches]
        return [result.refusal for result in results], results[-1]


@pytest.mark.parametrize(
    ("arguments", "settings", "ran"),
    [
        (["tests/unit"], {}, 2),
        (["-k", "edge"], {}, 2),
        ([], {"command": "! grep -q 21 age.py", "files": ["age.py"]}, 3),
    ],
    ids=["a folder", "a keyword", "a command"],
)
def test_only_a_test_that_passes_without_the_patch_can_refuse_it(repo, arguments, settings, ran):
    folder = repo(AGE | {"tests/api/test_red.py": "def test_red():\n    assert False\n"})
    objections, last = verdicts(folder, arguments, [WRONG, RIGHT], **settings)
    assert (objections, last.tests_run) == ([f"it breaks {CHILD}", ""], ran)
    (note,) = last.others.notes
    assert "does not pass without the patch: tests/api/test_red.py::test_red." in note


def test_a_patch_that_keeps_another_file_from_being_imported_is_refused(repo):
    files = {"age.py": AGE["age.py"] + "LIMIT = 1\n", "test_limit.py": "from age import LIMIT\ndef test_it(): pass\n"}
    assert verdicts(repo(AGE | files), ["tests/unit"], [RIGHT])[0] == ["it breaks test_limit.py::test_it"]


def test_a_test_file_that_the_patch_adds_must_pass_though_the_command_leaves_it_out(repo):
    def checking(expression):
        test = f"require('node:test')('it', () => require('node:assert').ok({expression}));"
        return "const adult = require('./age');\n" + test

    files = {"package.json": '{"scripts": {"test": "node --test"}}', "age.js": "module.exports = (age) => age >= 21;"}
    folder = repo(files | {"age.test.js": checking("adult(18)")})
    fix = {"age.js": b"module.exports = (age) => age >= 18;"}
    patches = [fix | {"new.test.js": checking(claim).encode()} for claim in ("adult(9)", "!adult(9)")]
    objections, last = verdicts(folder, [], patches, command="node --test age.test.js")
    assert (objections, last.new_tests) == (["its new test new.test.js::it fails", ""], ["new.test.js::it"])


def test_holdout_tests_stay_hidden_and_deselected_ones_are_named(repo):
    held = {"test_held.py": "from age import adult\ndef test_held():\n    assert adult(19)\n"}
    objections, last = verdicts(repo(AGE | held), ["--deselect", CHILD], [WRONG], holdout="test_held.py")
    assert (objections, last.others.notes) == ([""], [f"The final check left out what you deselected: {CHILD}."])


@contextmanager
def checker(folder, workers=1):
    """Yields a function that checks a patch, and the list of the jobs that it has run."""
    context, ran = repo_context(folder, ["tests/unit"], {}), []
    with closing(Pool(context.sandboxes(print), workers, Meter())) as pool:
        found = inspect(context, pool, "local", print)
        others, open_sandbox = other_tests.OtherTests(found.suite.jobs, context.workspace, pool), pool.open

        def open_recording():
            sandbox = open_sandbox()
            run = sandbox.run
            sandbox.run = lambda job: ran.append(job) or run(job)
            return sandbox

        pool.open = open_recording
        yield (lambda patch: others.check(found.baseline.suite, patch)), ran


def test_unrelated_tests_get_little_time_and_are_counted(repo, monkeypatch):
    monkeypatch.setattr(other_tests, "_OPTIONAL_SECONDS", 1.0)
    with checker(repo(AGE | {SLOW: SLEEPS})) as (check, ran):
        checked = check(RIGHT)
    assert (checked.ran, checked.broken, checked.left_out, checked.unfinished) == (1, (), 2, [])
    assert "no time for about 2 of the project's other tests" in checked.notes[0]
    assert all(job.edits for job in ran)


def test_a_test_of_a_caller_that_gets_no_time_is_unfinished(repo, monkeypatch):
    monkeypatch.setattr(other_tests, "_SHARE_OF_TIME", -1)
    files = {
        "bar.py": "import age\ndef may_drink(n):\n    return age.adult(n)\n",
        "test_bar.py": "import bar\nbar.may_drink",
    }
    with checker(repo(AGE | files | {SLOW: SLEEPS})) as (check, _):
        assert check(RIGHT).unfinished == ["tests/api/test_signup.py", "test_bar.py"]


def test_a_break_ends_the_tests_on_other_cores(repo):
    with checker(repo(AGE | {SLOW: "from age import adult\n" + SLEEPS}), workers=2) as (check, _):
        checked = check(WRONG)
    assert (checked.broken, checked.failure.id, checked.ran) == ([CHILD], CHILD, 1)


def test_neither_a_patch_nor_a_failure_without_it_is_run_twice(repo):
    red = {"tests/api/test_red.py": "from age import adult\ndef test_red():\n    assert False\n"}
    with checker(repo(AGE | red)) as (check, ran):
        first, count = check(RIGHT), len(ran)
        assert (check(RIGHT), len(ran)) == (first, count)
        check({"age.py": RIGHT["age.py"] + b"# another\n"})
    assert [job.only for job in ran if not job.edits] == [("tests/api/test_red.py::test_red",)]


def test_a_second_patch_that_breaks_the_same_test_costs_one_job(repo):
    with checker(repo(AGE)) as (check, ran):
        check(WRONG)
        ran.clear()
        assert (check({"age.py": WRONG["age.py"] + b"# another\n"}).broken, len(ran)) == ([CHILD], 1)


@pytest.mark.parametrize(
    ("files", "broken"),
    [
        ({"tests/b/conftest.py": "import missing", "tests/b/test_b.py": "from age import adult"}, CHILD),
        (
            {
                "tests/api/test_signup.py": "from age import adult\nages = []\ndef test_add():\n    ages.append(9)\n"
                "def test_child():\n    assert not adult(ages[0])\n"
            },
            CHILD,
        ),
        (
            {
                "tests/api/test_signup.py": "import pytest\nfrom age import adult\n"
                "@pytest.mark.skipif(adult(1), reason='')\ndef test_child():\n    pass\n"
            },
            CHILD,
        ),
        (
            {"tests/api/test_signup.py": "", "test_doc.txt": ">>> from age import adult\n>>> adult(9)\nFalse\n"},
            "test_doc.txt::test_doc.txt",
        ),
    ],
    ids=["beside a folder that cannot load", "needs an earlier test", "is now skipped", "only pytest knows of it"],
)
def test_a_broken_test_is_found(repo, files, broken):
    with checker(repo(AGE | files)) as (check, _):
        assert check(WRONG).broken == [broken]


SHOP = {
    "shop/cart.py": "class Cart:\n    def __init__(self):\n        self.n = 0\n\n    def get(self): return 1\n",
    "shop/tax.py": "def tax_rate():\n    return 1\n\ndef _gross():\n    return tax_rate()\n\n"
    "def bill():\n    return _gross()\n",
    "shop/views.py": "def home_page():\n    return render('home.html')\n",
    "shop/home.html": "{% include 'row.html' %}",
    "shop/row.html": "1",
    "test_bill.py": "from shop import bill",
    "test_cart.py": "from shop import Cart; Cart().get()",
    "test_dict.py": "{}.get(1)",
    "test_home.py": "home_page()",
    "test_rate.py": "tax_rate()",
    "test_tax.py": "import shop.tax  # the tax on a bill",
}


def affected_in(files, path, old, failing=()):
    suite = SuiteResult({test.id: test for test in failing})
    baseline = Baseline({name: text.encode() for name, text in files.items()}, suite=suite)
    tests = sorted(name for name in files if name.startswith("test_"))
    return affected_tests(baseline, {path: files[path].replace(old, "2").encode()}, tests)


@pytest.mark.parametrize(
    ("path", "old", "required"),
    [
        ("shop/tax.py", "1", ["test_rate.py", "test_bill.py"]),
        ("shop/cart.py", "1", ["test_cart.py"]),
        ("shop/cart.py", "0", ["test_cart.py"]),
        ("shop/row.html", "1", ["test_home.py"]),
    ],
    ids=["through a private caller", "a method with a common name", "a constructor", "an included template"],
)
def test_files_that_name_the_change_or_a_caller_are_required(path, old, required):
    found = affected_in(SHOP, path, old)
    assert found.required == required
    assert sorted(found.optional) == [name for name in SHOP if name.startswith("test_") and name not in required]


def test_the_tests_of_callers_are_required_however_many_name_the_change():
    many = "".join(f"def test_{n}(): tax_rate()\n" for n in range(500))
    found = affected_in(SHOP | {"test_rate.py": many}, "shop/tax.py", "1")
    assert found.required == ["test_rate.py", "test_bill.py"]


@pytest.mark.parametrize(
    ("entry", "use"),
    [
        ("@app.route('/orders/checkout')\ndef finish_it():\n    return bill()\n", "client.get('/orders/checkout')"),
        (
            "def finish_it():\n    return bill()\n" + "\n" * 5 + "app.add(\n    'checkout',\n    finish_it,\n)\n",
            "run(['till', 'checkout'])",
        ),
        ("def page_one():\n    return render('receipt.html', bill())\n", "assert 'receipt' in page"),
    ],
    ids=["a URL", "a command", "a template"],
)
def test_a_file_that_reaches_the_change_through_a_string_is_the_first_optional_one(entry, use):
    others = {f"test_{letter}.py": f"client.get('/orders/{letter}'); run(['till'])" for letter in "abc"}
    files = {"shop/tax.py": SHOP["shop/tax.py"], "shop/web.py": "from shop.tax import bill\n" + entry}
    found = affected_in(files | others | {"test_z.py": use}, "shop/tax.py", "1")
    assert (found.required, found.optional[0]) == ([], "test_z.py")


def test_a_file_with_the_strings_of_a_failing_test_is_the_first_optional_one():
    files = {"shop/tax.py": SHOP["shop/tax.py"], "own.py": "get('/checkout')\nassert 0\n"}
    failure = Outcome(id="own.py::test", outcome="failed", file="own.py", frames=(("own.py", 2),))
    files |= {"test_a.py": "get('/login')", "test_z.py": "get('/checkout')"}
    assert affected_in(files, "shop/tax.py", "1", [failure]).optional == ["test_z.py", "test_a.py"]


@pytest.mark.parametrize(
    ("code", "is_whole"),
    [
        ("def test_it():\n    tax_rate()\n", False),
        ("from shop.tax import tax_rate as rate\ndef test_it():\n    rate()\n", False),
        ("def one():\n    tax_rate()\ndef two(one): pass\ndef test_it(two): pass\n", False),
        ("class Base:\n    def setUp(self): tax_rate()\nclass TestIt(Base):\n    def test_it(self): pass\n", False),
        ("@fixture(autouse=True)\ndef one():\n    tax_rate()\n", True),
        ("tax_rate()\n", True),
    ],
    ids=["itself", "an alias", "two fixtures", "a base class", "autouse", "at import"],
)
def test_in_a_long_file_only_the_tests_that_use_the_name_are_required(code, is_whole):
    ids = [f"test_long.py::test_{number}" for number in range(21)]
    text = code + "".join(f"def {name.partition('::')[2]}(): pass\n" for name in ids)
    found = affected_in({"shop/tax.py": SHOP["shop/tax.py"], "test_long.py": text}, "shop/tax.py", "1")
    assert found.unrelated_tests == ({} if is_whole else {"test_long.py": ids})


def test_each_test_of_a_long_file_runs_once_and_a_bystander_can_break(repo):
    text = "import age, pytest\ndef test_it():\n    assert age.adult(30)\n"
    text += "".join(f"def test_{number}(): pass\n" for number in range(20))
    text += "@pytest.mark.parametrize('n', [9])\ndef test_hidden(n):\n    assert not vars(age)['adu' + 'lt'](n)\n"
    with checker(repo(AGE | {"tests/api/test_signup.py": text})) as (check, ran):
        assert check(RIGHT).ran == 22
        assert "tests/api/test_signup.py::test_hidden" in set(ran[0].skip) & set(ran[1].only)
        assert check(WRONG).broken == ["tests/api/test_signup.py::test_hidden[9]"]


@pytest.mark.usefixtures("no_model")
@pytest.mark.parametrize(("least", "confidence"), [("medium", "medium"), ("high", "high")])
def test_high_confidence_needs_every_other_test(repo, monkeypatch, least, confidence):
    monkeypatch.setattr(other_tests, "_OPTIONAL_SECONDS", -1000)
    files = {
        "half.py": "def half(n):\n    return math.floor(n / 2)\n",
        "test_half.py": "from half import half\ndef test_half():\n    assert half(5) == 2\n",
        "test_other.py": "def test_other():\n    pass\n",
    }
    result = fleet_agent.fix(repo(files), ["test_half.py"], min_confidence=least)
    assert (result.status, result.confidence) == ("solved", confidence)


@pytest.mark.parametrize(("failing_runs", "refusal"), [({0}, ""), ({0, 1}, f"it breaks {CHILD}")])
def test_a_test_that_fails_once_with_the_patch_and_never_again_does_not_refuse_it(
    repo, monkeypatch, failing_runs, refusal
):
    runs, run_whole = itertools.count(), breakage.run_whole

    def on_a_busy_machine(sandbox, job):
        is_hit = job.edits and "tests/api/test_signup.py" in job.files and next(runs) in failing_runs
        return run_whole(sandbox, replace(job, edits=WRONG) if is_hit else job)

    monkeypatch.setattr(breakage, "run_whole", on_a_busy_machine)
    assert verdicts(repo(AGE), ["tests/unit"], [RIGHT])[0] == [refusal]


@pytest.mark.parametrize("command", [None, "python -c 'from age import adult; assert adult(18)'"])
def test_a_models_attempt_is_not_run_again_by_the_final_check(repo, serve, monkeypatch, command):
    ran, run = [], LocalSandbox.run
    monkeypatch.setattr(LocalSandbox, "run", lambda self, job: ran.append((self, job)) or run(self, job))
    serve(in_turn(fenced(RIGHT["age.py"].decode()), "VERDICT: accept"))
    assert fleet_agent.fix(repo({"age.py": AGE["age.py"]} if command else AGE), command=command).status == "solved"
    runs = [(box, job) for box, job in ran if job.edits and job.command == (command or "") and not job.screening]
    (sandbox,) = [box for box, _ in runs if box.environment["PYTHONHASHSEED"] == "0"]
    assert sum(box is sandbox for box, _ in ran) == 1


def test_only_changed_test_files_that_the_task_leaves_out_run_with_each_version(repo):
    signup = CHILD.partition("::")[0]
    context = repo_context(repo(AGE | {"test_unloadable.py": "import missing"}), ["tests/unit"], {})
    with closing(Pool(context.sandboxes(print), 1, Meter())) as pool:
        others = other_tests.OtherTests(Jobs(context.task), context.workspace, pool)
        assert others.outcomes([{}, WRONG], ["tests/unit/test_age.py"]) == []
        runs = others.outcomes([{}, WRONG, {signup: None}], [signup])
    assert [{name: test.passed for name, test in run.items()} for run in runs] == [{CHILD: True}, {CHILD: False}, {}]


def test_tests_that_could_change_a_service_count_as_left_out(repo):
    context = repo_context(repo(AGE), ["tests/unit"], {"ports": [5999]})
    with closing(Pool(None, 1, Meter())) as pool:
        checked = other_tests.OtherTests(Jobs(context.task), context.workspace, pool).check(SuiteResult(), RIGHT)
    assert (checked.ran, checked.left_out) == (0, 1)
