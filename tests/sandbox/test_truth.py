"""`Solved` must hold on the user's machine: the sandbox matches their run, or says where it does not."""

import json
import shutil
import socket
import subprocess
import sys

import pytest

import fleet_agent
from fleet_agent.sandbox import local
from tests.support import CALC, FIX, changed_lines, commit, committed, contents, git, invoke, lacking, result_of

pytestmark = pytest.mark.usefixtures("no_model")
ADD = {"calc.py": "def add(a, b):\n    return a - b\n"}
ADD_TEST = "from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n    assert add(7, 1) == 8\n"
RIGHT = ["-    return a - b", "+    return a + b"]
DSN = "postgres://user:hunter2-secret@db/shop"


def one_test(body, head=""):
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    return {"test_it.py": f"import os, subprocess, sys, pytest\n{head}\ndef test_it():\n{lines}"}


def test_what_works_outside_works_inside(repo, either_sandbox, monkeypatch):
    monkeypatch.setenv("TZ", "UTC-3")
    body = """import mmap, multiprocessing, pty, time
pty.openpty(), multiprocessing.Lock(), mmap.mmap(-1, 6 * 2**30, mmap.MAP_PRIVATE)
assert os.listdir("spool/empty") == [] and time.timezone == -3 * 3600
assert sys.gettrace() is None and sys.modules["__main__"].__file__
for command in ("init -q new", "-C new commit -qm x --allow-empty"):
    subprocess.run(["git", *command.split()], check=True)"""
    folder = repo(one_test(body))
    (folder / "spool/empty").mkdir(parents=True)
    assert fleet_agent.fix(folder).status == "nothing_to_fix"


@pytest.mark.parametrize("below", [".", "service"])
def test_git_answers_as_the_real_one_does_and_holds_nothing_private(repo, either_sandbox, below):
    folder = committed(repo({"service/old.txt": "an old secret", "service/test_it.py": ""}))
    git(folder, "tag", "-a", "v1.2", "-m", "Release")
    secret = git(folder, "rev-parse", "HEAD:service/old.txt")
    (folder / "service/old.txt").unlink()
    commit(folder, "Second", {"service/new.txt": "gone"})
    git(folder, "remote", "add", "origin", "https://user:token@example.invalid/x")
    questions = [
        "rev-parse HEAD",
        "rev-parse --abbrev-ref HEAD",
        "describe --tags",
        "ls-files",
        "rev-list --count HEAD",
        "show --no-patch --format=%ci HEAD",
    ]
    answers = {question: git(folder / below, *question.split()) for question in questions} | {"remote": ""}
    body = f"""ask = lambda words: subprocess.run(["git", *words.split()], capture_output=True, text=True)
assert {{question: ask(question).stdout.strip() for question in {list(answers)}}} == {answers}
assert ask("cat-file -e {secret}").returncode and "token" not in ask("config --list").stdout"""
    repo({"service/test_it.py": one_test(body)["test_it.py"]})
    assert fleet_agent.fix(folder / below).status == "nothing_to_fix"


def test_the_parents_settings_and_fixtures_apply_and_ids_start_here(repo, either_sandbox):
    files = {
        "pytest.ini": "[pytest]\npython_functions = check_*\n",
        "shared.py": "FIVE = 5\n",
        "conftest.py": "import pytest, shared\n@pytest.fixture\ndef five():\n    return shared.FIVE\n",
        "api/calc.py": ADD["calc.py"],
        "api/test_calc.py": "from calc import add\ndef check_add(five):\n    assert add(2, 3) == five\n",
    }
    result = fleet_agent.fix(committed(repo(files)) / "api")
    assert (result.fixed, changed_lines(result)) == (["test_calc.py::check_add"], RIGHT)


def test_a_folder_that_is_not_on_the_users_import_path_hides_no_standard_module(repo, either_sandbox):
    files = {"src/fractions.py": "", "src/half.py": "from fractions import Fraction\nHALF = Fraction(1, 2)\n"}
    assert fleet_agent.fix(repo(files | one_test("from src.half import HALF"))).status == "nothing_to_fix"


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (
            {"c.py": "import os\ndef url():\n    return os.getenv('SHOP_DSN', '')\n"}
            | one_test("assert c.url()", "import c"),
            "--env SHOP_DSN",
        ),
        ({"c.py": "import os\nURL = os.getenv('SHOP_DSN')\n"} | one_test("assert c.URL", "import c"), "--env SHOP_DSN"),
        (
            one_test(
                "pass", "def test_other(): pass\n@pytest.mark.skipif('SHOP_DSN' not in os.environ, reason='no db')"
            ),
            "--env SHOP_DSN",
        ),
        (one_test("assert os.path.exists('data/big.csv')"), "--include data/big.csv"),
        (one_test("assert glob.glob('data/*.csv')", "import glob"), "--include data"),
        (one_test("assert subprocess.check_output('echo $SHOP_DSN', shell=True).strip()"), "--env SHOP_DSN"),
        (one_test("assert [name for name in os.environ if name.startswith('SHOP_')]"), "--env SHOP_DSN"),
        (one_test("assert subprocess.run(['cat', 'data/big.csv']).returncode == 0"), "--include data/big.csv"),
        (
            one_test("sqlite3.connect('file:data/big.csv?mode=ro', uri=True)", "import sqlite3"),
            "--include data/big.csv",
        ),
        (one_test("assert os.access('data/big.csv', os.R_OK)"), "--include data/big.csv"),
        (
            one_test(
                "assert LOCAL", "LOCAL = False\ntry:\n    from local_settings import *\nexcept ImportError:\n    pass"
            ),
            "--include local_settings.py",
        ),
        (one_test("assert subprocess.run(['git', 'show', 'HEAD~1:a.txt']).returncode == 0"), "earlier content"),
        (one_test("import local_settings"), "--include local_settings.py"),
        (one_test("socket.create_connection(('127.0.0.1', 5999))", "import socket"), "127.0.0.1:5999"),
        (one_test("subprocess.run(['no-such-compiler'])"), "`no-such-compiler`"),
        (one_test('raise RuntimeError("can\'t start new thread")'), "more threads"),
        (one_test("pytest.exit('start the database')"), "pytest.exit"),
        (one_test("pytest.skip('needs a licence')"), "Every test was skipped"),
    ],
    ids=[
        *(
            "variable",
            "at import",
            "skip",
            "file",
            "folder",
            "shell's variable",
            "prefix",
            "program's file",
            "database",
        ),
        *(
            "unhooked look-up",
            "optional module",
            "history",
            "module",
            "server",
            "program",
            "threads",
            "exit",
            "all skipped",
        ),
    ],
)
def test_what_the_sandbox_lacks_is_named_and_not_patched(repo, either_sandbox, monkeypatch, files, words):
    monkeypatch.setenv("SHOP_DSN", DSN)
    ignored = {
        ".gitignore": "*.csv\nlocal_settings.py\n",
        "data/big.csv": "1",
        "data/README": "",
        "local_settings.py": "",
    }
    result = fleet_agent.fix(repo(files | ignored))
    assert (result.exit_code, result.patch) == (3, None) and words in result.error, result


def test_a_slow_fixture_is_a_limit_of_ours_and_no_bug(repo):
    fixture = "import slow\n@pytest.fixture(autouse=True)\ndef database():\n    slow.start()"
    files = {"slow.py": "import time\ndef start():\n    time.sleep(5)\n"} | one_test("pass", fixture)
    result = fleet_agent.fix(repo(files), sandbox={"timeout": 0.2})
    assert result.exit_code == 3 and "sandbox.timeout" in result.error


@pytest.mark.parametrize(
    "body",
    [
        "import multiprocessing; multiprocessing.Lock()",
        "os.chmod(__file__, 0o700)\nassert os.access(__file__, os.X_OK)",
    ],
)
def test_what_landlock_refuses_is_named(repo, monkeypatch, body):
    from fleet_agent.sandbox.inside import landlock

    try:
        landlock.version()
    except OSError:
        pytest.skip("this kernel has no Landlock")
    monkeypatch.setattr(local, "best_isolation", lambda: "landlock")
    result = fleet_agent.fix(repo(one_test(body)))
    assert result.exit_code == 3 and "Landlock" in result.error


def test_a_test_that_lacks_something_is_set_aside_where_others_really_fail(repo, monkeypatch):
    monkeypatch.setenv("SHOP_DSN", DSN)
    result = fleet_agent.fix(repo(CALC | one_test("os.environ['SHOP_DSN']")))
    assert (result.status, result.confidence, result.skipped) == ("solved", "high", ["test_it.py::test_it"])
    assert changed_lines(result) == RIGHT and "--env SHOP_DSN" in "".join(result.warnings)
    about_it = fleet_agent.fix(repo(CALC | one_test("import calc\nos.environ['SHOP_DSN']"), "other"))
    assert (about_it.status, about_it.confidence) == ("unsolved", "low")


def test_a_folder_in_the_users_home_is_named(repo, monkeypatch, tmp_path):
    (tmp_path / "home/.shop").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    result = fleet_agent.fix(repo(one_test("assert os.path.isdir(os.path.expanduser('~/.shop'))")))
    assert result.exit_code == 3 and "~/.shop" in result.error


def test_a_stand_in_and_not_the_value_shows_that_a_variable_matters(repo, monkeypatch):
    monkeypatch.setenv("SHOP_DSN", DSN)
    body = "assert 'hunter2' in subprocess.check_output('echo $SHOP_DSN', shell=True, text=True)"
    seen, run = [], local.LocalSandbox.run
    monkeypatch.setattr(local.LocalSandbox, "run", lambda self, job: seen.append(job.variables) or run(self, job))
    assert fleet_agent.fix(repo(one_test(body))).exit_code == 3
    assert {value for variables in seen for value in variables.values()} == {"1"}


@pytest.mark.parametrize(
    "reading", ["os.getenv('SHOP_DSN')", "[name for name in os.environ if name.startswith('SHOP_')]"]
)
def test_a_variable_that_a_failing_test_does_not_use_is_no_excuse(repo, monkeypatch, reading):
    monkeypatch.setenv("SHOP_DSN", DSN)
    calc = f"import os\nURL = {reading}\n" + CALC["calc.py"]
    assert fleet_agent.fix(repo(CALC | {"calc.py": calc})).status == "solved"


def test_a_variable_that_a_library_reads_in_passing_is_no_excuse_and_costs_no_run(repo, monkeypatch):
    monkeypatch.setenv("BROWSER", "lynx")
    ran, run = [], local.LocalSandbox.run
    monkeypatch.setattr(local.LocalSandbox, "run", lambda self, job: ran.append(job) or run(self, job))
    test = one_test("webbrowser.register_standard_browsers()\nassert 1 == 2", "import webbrowser  # see BROWSER")
    assert fleet_agent.diagnose(repo(test)).failing == ["test_it.py::test_it"]
    assert len(ran) == 3 and any("BROWSER" in job.variables for job in ran)


def test_a_green_run_names_what_could_make_the_users_red(repo, monkeypatch):
    monkeypatch.setenv("SHOP_DSN", DSN)
    body = "assert not os.getenv('SHOP_DSN') and not os.path.exists('local.json')"
    result = fleet_agent.fix(repo(one_test(body) | {".gitignore": "local.json\n", "local.json": "{}"}))
    assert result.status == "nothing_to_fix"
    assert result.warnings[-1].endswith("--env SHOP_DSN --include local.json")


def test_warnings_are_errors_inside_if_they_are_outside(repo, either_sandbox, monkeypatch):
    monkeypatch.setenv("PYTHONWARNINGS", "error::UserWarning")
    assert "UserWarning: old" in invoke("diagnose", repo(one_test("import warnings; warnings.warn('old')"))).output


def test_an_ignored_file_that_the_test_writes_is_no_excuse(repo):
    body = "open('out.log', 'w').close()\nassert add(2, 3) == 5 and add(7, 1) == 8"
    files = ADD | one_test(body, "from calc import add") | {".gitignore": "*.log\n", "out.log": ""}
    assert changed_lines(fleet_agent.fix(repo(files))) == RIGHT


def test_passed_values_and_included_files_reach_the_tests_and_are_never_stored(repo, either_sandbox, tmp_path):
    test = "import rates\nassert os.environ['SHOP_DSN'] * rates.TIMES == 'x'"
    folder = repo(one_test(test) | {".gitignore": "rates.py\n", "rates.py": "TIMES = 2\n"})
    done = invoke("fix", folder, "--env", f"SHOP_DSN={DSN}", "--include", "*s.py", "--out", tmp_path / "runs")
    stored = b"".join(contents(tmp_path / "runs").values()).decode()
    assert done.exit_code == 1 and "***" in done.output and "rates.py" not in done.stdout
    assert "hunter2" not in done.output + stored and "db/shop" not in done.output + stored
    assert "export" in invoke("resume", "--out", tmp_path / "runs").stderr


@pytest.fixture
def redis(tmp_path):
    server = shutil.which("redis-server") or lacking("needs redis-server")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [server, "--port", str(port), "--bind", "127.0.0.1", "--save", ""]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        assert any("Ready to accept" in line for line in process.stdout)
        yield port
        process.terminate()


def test_a_named_service_can_be_reached(repo, either_sandbox, redis):
    store = f"""
        import socket

        def double(n):
            with socket.create_connection(("127.0.0.1", {redis})) as link:
                link.sendall(b"DEL k\\r\\nINCRBY k %d\\r\\nQUIT\\r\\n" % (n - n))
                return int(link.makefile().read().split()[1][1:])
        """
    folder = repo({"store.py": store} | one_test("assert store.double(3) == 6", "import store"))
    assert "--port" in result_of("fix", folder)["error"]
    flags = ["--port", redis] if either_sandbox == "local" else ["--network", "host"]
    result = result_of("fix", folder, *flags, "--attempts", "1")
    assert result["status"] == "solved" and "(n + n)" in open(result["patch"]).read()  # noqa: SIM115


def test_a_pass_that_hangs_on_the_hash_seed_is_refused(repo, script, either_sandbox):
    words = next(w for w in (["a", "b"], ["b", "a"]) if _in_set_order(w))
    files = {"tags.py": "def unique(names):\n    return names\n"}
    script({"unique": ["return list(set(names))", "return list(dict.fromkeys(names))"]})
    result = fleet_agent.fix(repo(files | one_test(f"assert tags.unique({words * 2}) == {words}", "import tags")))
    assert (result.status, result.kept) == ("solved", [2])


def test_a_failure_that_our_own_hash_seed_hides_is_found(repo):
    words = next(w for w in (["a", "b"], ["b", "a"]) if _in_set_order(w))
    files = {"tags.py": "def unique(names):\n    return list(set(names))\n"}
    result = result_of("diagnose", repo(files | one_test(f"assert tags.unique({words * 2}) == {words}", "import tags")))
    assert result["failing"] == ["test_it.py::test_it"]


def _in_set_order(words):
    program = f"print(list(set({words * 2})) == {words})"
    return subprocess.check_output([sys.executable, "-c", program], env={"PYTHONHASHSEED": "0"}) == b"True\n"


def test_a_test_that_passes_by_chance_is_not_fixed_by_a_change_that_does_nothing(repo, script, either_sandbox):
    dice = "import random, sys\ndef lucky():\n    return False\n"
    script({"lucky": [f"return random.random() < 0.5 + {n} * 0" for n in range(12)]})
    result = fleet_agent.fix(repo({"dice.py": dice} | one_test("assert dice.lucky()", "import dice")))
    assert (result.status, result.verified) == ("unsolved", False)


@pytest.mark.parametrize(
    ("helper", "name"), [("testing/helpers.py", "assert_same"), ("checks.py", "assert_same"), ("util.py", "same")]
)
def test_test_support_is_protected_wherever_it_lives(repo, script, helper, name):
    module = helper.removesuffix(".py").replace("/", ".")
    files = ADD | {helper: f"def {name}(a, b):\n    assert a == b\n"}
    script({name: ["return None"]})
    result = fleet_agent.fix(
        repo(files | one_test(f"{name}(add(2, 3), 5)", f"from {module} import *\nfrom calc import *"))
    )
    assert (result.status, result.attempts) == ("unsolved", 0)


@pytest.mark.parametrize(
    "tests",
    [
        ADD_TEST
        + (
            "import pytest, uuid\n@pytest.mark.parametrize('t', [uuid.uuid4().hex])\n"
            "def test_t(t):\n    assert add(len(t), 1) == 33\n"
        ),
        (
            "import time, pytest\n@pytest.fixture(scope='session')\ndef db():\n"
            "    time.sleep(0.7)\ndef test_a(db): pass\ndef test_b(db):\n    assert add(2, 0) == 2\n"
        )
        + ADD_TEST,
        (
            "import calc\nSEEN = []\ndef test_first():\n    SEEN.append(7)\n"
            "def test_second():\n    assert calc.add(sum(SEEN), 3) == 10\n"
        ),
        (
            "import calc, concurrent.futures as f\ndef test_it():\n"
            "    assert f.ThreadPoolExecutor().submit(getattr(calc, 'a' 'dd'), 7, 3).result() == 10\n"
        ),
        (
            "import calc, multiprocessing\ndef test_it():\n    with multiprocessing.Pool(1) as pool:\n"
            "        assert pool.apply(getattr(calc, 'a' 'dd'), (7, 3)) == 10\n"
        ),
        (
            "import subprocess, sys\ndef test_it():\n"
            "    command = [sys.executable, '-c', 'import calc; print(calc.add(7, 3))']\n"
            "    assert subprocess.check_output(command) == b'10\\n'\n"
        ),
    ],
    ids=["changing ids", "shared fixture", "earlier test", "thread", "worker", "subprocess"],
)
def test_the_right_fix_is_found_and_accepted(repo, either_sandbox, tests):
    result = fleet_agent.fix(repo(ADD | {"test_calc.py": tests}), attempts=1)
    assert (result.status, changed_lines(result)) == ("solved", RIGHT), result
    assert result.diagnosis[0].suspects == ["calc.py::add"]


def test_only_the_first_of_several_tests_that_hang_alike_gets_the_whole_limit(repo):
    calc = "def count(n):\n    while n > 0:\n        n += 1\n    return n\n"
    tests = (
        "import calc, pytest\n@pytest.mark.parametrize('n', [1, 2, 3])\n"
        "def test_it(n):\n    assert calc.count(n) == 0\n"
    )
    folder = repo(
        {"calc.py": calc, "test_calc.py": tests, "pyproject.toml": "[tool.fleet-agent.sandbox]\ntimeout = 2\n"}
    )
    (cause,) = json.loads(invoke("diagnose", folder, "--json").stdout)["diagnosis"]
    assert (len(cause["tests"]), cause["suspects"]) == (3, ["calc.py::count"])


def test_the_holdouts_first_run_ends_at_the_time_limit(repo, script):
    script(FIX)
    slow = {"test_held.py": "import time\ndef test_held():\n    time.sleep(80)\n"}
    result = fleet_agent.fix(repo(CALC | slow), holdout="test_held.py", time_limit=1)
    assert (result.status, result.limit, result.error) == ("unsolved", "time", None)
