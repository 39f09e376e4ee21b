"""The order of the stages, and which of their patches is kept."""

import threading

import fleet_agent
from fleet_agent.runs.store import Run
from tests.chat_server import fenced, last_said
from tests.support import NO_MODEL, changed_lines, committed

EVERYTHING = f"{NO_MODEL},conversation"
ADULT = {
    "m.py": "def f(age):\n    return age > 18\n",
    "test_m.py": "from m import f\ndef test_far():\n    assert f(30) and not f(2)\n"
    "def test_edge():\n    assert f(18)\n",
}


def is_review(request):
    return "VERDICT" in last_said(request)


def test_a_certain_repair_ends_the_run_before_the_model_is_asked(repo, serve):
    server = serve(lambda request: "", EVERYTHING)
    result = fleet_agent.fix(repo(ADULT | {"m.py": "def f(age):\n    minimum = 18\n    return age >= minimun\n"}))
    assert (result.status, result.generators, result.model, server.requests) == ("solved", ["names"], "", [])


def test_no_template_is_tried_while_a_capable_model_writes(repo, serve):
    def write(request):
        threading.Event().wait(0 if is_review(request) else 1.5)
        return "VERDICT: accept" if is_review(request) else fenced("def f(age):\n    return age > 17\n")

    serve(write, EVERYTHING)
    result = fleet_agent.fix(repo(ADULT))
    assert (result.status, result.generators, result.screened) == ("solved", ["conversation"], 0)
    assert result.timings.model >= 1.5 and result.timings.tests > 0 and result.timings.own > 0


def test_a_template_is_a_fallback_that_the_model_reviews(repo, serve):
    server = serve(lambda request: "VERDICT: accept" if is_review(request) else "No idea.", EVERYTHING)
    result = fleet_agent.fix(repo(ADULT), parallel=1)
    assert (result.status, result.generators) == ("solved", ["templates"]) and is_review(server.requests[-1])
    server.write = lambda request: "VERDICT: reject, because it is a guess" if is_review(request) else "No idea."
    result = fleet_agent.fix(repo(ADULT), parallel=1, apply=True)
    assert (result.status, result.applied) == ("unsolved", False) and "it is a guess" in result.warnings[0]


def test_a_guess_does_not_replace_the_models_doubtful_patch(repo, serve):
    edit = fenced("def f(age):\n    return age > 17\n")
    serve(lambda request: "VERDICT: reject, because 17.5 passes" if is_review(request) else edit, EVERYTHING)
    result = fleet_agent.fix(repo(ADULT), parallel=1)
    assert (result.status, result.generators, result.screened) == ("unsolved", ["conversation"], 0)


def test_the_partial_fix_that_passes_most_tests_is_kept(repo, serve):
    code = "def f(age):\n    return age > 18\n\n\ndef words(text):\n    return [text]\n"
    tests = "from m import words\n"
    tests += "".join(f"def test_{n}():\n    assert len(words('a;' * {n} + 'a')) == {n + 1}\n" for n in (1, 2, 3))
    edit = fenced("def words(text):\n    return text.replace(';', ' ').split()\n")
    server = serve(lambda request: "VERDICT: reject, because no" if is_review(request) else edit, EVERYTHING)
    result = fleet_agent.fix(repo(ADULT | {"m.py": code, "test_words.py": tests}), parallel=1, attempts=12)
    assert any(attempt.verdict.fixed == ("test_m.py::test_edge",) for attempt in Run(result.run_dir).attempts)
    assert (result.status, result.generators) == ("unsolved", ["conversation"])
    assert result.failing == ["test_m.py::test_edge"]
    assert not any("age >= 18" in last_said(request) for request in server.requests if not is_review(request))


def test_an_earlier_step_is_shown_to_the_model_as_ours(repo, serve):
    files = {
        "m.py": "def f(age):\n    return age > 18\n\n\ndef g(minimum):\n    return minimun\n",
        "test_m.py": ADULT["test_m.py"],
        "test_g.py": "from m import g\ndef test_g():\n    assert g(1) == 1\n",
    }
    edit = fenced("def f(age):\n    return age >= 18\n")
    server = serve(lambda request: "VERDICT: accept" if is_review(request) else edit, EVERYTHING)
    result = fleet_agent.fix(committed(repo(files)))
    first, review = map(last_said, server.requests)
    assert (result.status, result.generators, len(changed_lines(result))) == ("solved", ["names", "conversation"], 4)
    assert "-    return minimun" in first.partition("this run has already made")[2] and "recent change" not in first
    assert "+    return minimum" in review and "+    return age >= 18" in review


def test_a_run_has_a_time_limit_by_default_and_a_silent_server_does_not_outlast_it(repo, serve, monkeypatch):
    monkeypatch.setattr("fleet_agent.config.task.DEFAULT_TIME_LIMIT", 8.0)
    over = threading.Event()
    serve(lambda request: over.wait(120) and "")
    result = fleet_agent.fix(repo(ADULT))
    over.set()
    assert (result.status, result.limit) == ("unsolved", "time")


def test_only_the_likeliest_templates_are_tried_after_the_model_stops(repo, serve, monkeypatch):
    monkeypatch.setattr("fleet_agent.pipeline.stages._EFFORT_AFTER_STOP", 0.3)
    serve(lambda request: "VERDICT: accept" if is_review(request) else "STOP This needs a decision.", EVERYTHING)
    assert fleet_agent.fix(repo(ADULT)).generators == ["templates"]
    steps = "".join(f"    v{n + 1} = max(v{n}, age) + {n}\n" for n in range(12))
    code = f"def f(age):\n    v0 = age\n{steps}    return v12\n"
    test = "from m import f\ndef test_f():\n    assert f(1) == 'one'.title()\n"
    result = fleet_agent.fix(repo({"m.py": code, "test_m.py": test}, "hard"))
    assert (result.status, result.explanation) == ("unsolved", "This needs a decision.")
    assert 0 < result.screened < 100
