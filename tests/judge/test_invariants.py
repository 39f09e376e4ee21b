"""The judge's rules, each as a property. None of these runs a sandbox."""

import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet_agent.core.baseline import Baseline, source_of
from fleet_agent.core.candidate import Origin, edited
from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.judge.changed_code import ChangedCode, Line
from fleet_agent.judge.changed_tests import changed_expectations, lost_checks, renamed_tests, weakened
from fleet_agent.judge.coverage import Coverage, lines_not_run
from fleet_agent.judge.judge import Questions, Verdict, weigh
from fleet_agent.judge.lost_work import bypassed_work, is_asked_for, removed_work, uncommitted_lines
from fleet_agent.judge.mutants import mutations
from fleet_agent.judge.reviewer import Review, verdict_in
from fleet_agent.judge.verification import Verification
from tests.judge.test_suspicions import encoded, patched

STATEMENTS = ["audit(order)", "order.total -= rebate(order)", "send_mail(order.user, 'paid')", "LOG.append(order.id)"]
bodies = st.permutations(STATEMENTS)
positions = st.integers(0, len(STATEMENTS) - 1)
REASONED, GUESS = Origin("", "", "", reasoned=True), Origin("", "", "")
CLEAN = Verdict(Verification(SuiteResult()))


def function(*statements):
    return "def pay(order):\n" + "".join(f"    {statement}\n" for statement in (*statements, "return order"))


def ran(lines, outcome="passed"):
    return Outcome(id="t", outcome=outcome, covered={"m.py": list(lines)}, trace_is_whole=True)


def lost(committed, work, patch):
    candidate = patched({"m.py": work}, {"m.py": patch})
    lines = uncommitted_lines(candidate, encoded({"m.py": committed}))
    return [line.code for line in removed_work(ChangedCode(candidate), lines)]


@given(bodies, positions, st.sampled_from([[], ["pass"], ["# gone"]]))
def test_an_uncommitted_statement_is_never_removed_and_a_committed_one_may_be(body, n, rest):
    patch = function(*body[:n], *rest, *body[n + 1 :])
    assert lost(function(), function(*body), patch) == [body[n]]
    assert lost(function(*body), function(*body), patch) == []


@given(bodies, bodies, positions)
def test_uncommitted_statements_may_move_and_have_one_token_fixed(body, moved, n):
    moved[n] = moved[n].replace("order", "invoice", 1)
    assert lost(function(), function(*body), function(*moved)) == []


def test_work_is_lost_in_a_file_that_does_not_parse_and_when_its_result_goes_unused():
    assert lost(function(), function() + "def refund(x):\n    return x //\n", function())
    work = "def due(price):\n    cut = rebate(price)\n    return price - cut\n"
    assert lost("", work, work.replace(" - cut", "")) == ["cut = rebate(price)"]


@given(bodies, positions, st.booleans())
def test_uncommitted_work_that_no_test_reaches_any_more_is_bypassed(body, n, is_reached):
    patch = function(*body[:n], "if order.free: return order", *body[n:])
    candidate = patched({"m.py": function(*body)}, {"m.py": patch}, ran(range(2, 7), "failed"))
    work = uncommitted_lines(candidate, encoded({"m.py": function()}))
    coverage = Coverage({"t": ran(range(2, 8 if is_reached else n + 3))})
    bypassed = [line.code for line in bypassed_work(candidate, ChangedCode(candidate), work, coverage)]
    assert bypassed == ([] if is_reached else body[n:])


@pytest.mark.parametrize(
    ("request_", "is_asked"),
    [
        ("Remove the call to audit.", True),
        ("It crashes. Delete payments.py too.", True),
        ("audit crashes on an empty order.", False),
        ("Do not remove audit.", False),
        ("audit is slow, so remove the sleep.", False),
    ],
)
def test_only_a_request_that_names_the_work_asks_for_its_removal(request_, is_asked):
    assert is_asked_for([Line("shop/payments.py", 2, "audit(order)")], request_) == is_asked


REFUSING = ["**Final verdict: reject**, because no.", "VERDICT: reject", "So my verdict is: rejected."]
UNCLEAR = ["I cannot give VERDICT: accept", "VERDICT: accept or reject", "VERDICT: acceptable?", "VERDICT: accept if"]
remarks = st.lists(st.sampled_from(["It looks fine.", "I accept that it passes.", "```", "Sorry."]), max_size=3)


@given(remarks, remarks, st.sampled_from(["", *REFUSING, *UNCLEAR]), st.booleans())
def test_only_an_explicit_last_acceptance_accepts(before, after, ending, has_accepted):
    earlier = ["VERDICT: accept"] if has_accepted and ending else []
    verdict = verdict_in("\n".join([*earlier, *before, ending, *after]))
    assert verdict[0] is False if ending in REFUSING else verdict is None
    assert verdict_in("\n".join([*before, ending, "**VERDICT: accept**", *after])) == (True, "")


reviews = st.sampled_from([None, Review(), Review(objection="No."), Review(failure="it gave no verdict")])
questions = st.builds(
    Questions,
    st.sampled_from([(), ("It only removes code.",)]),
    st.sampled_from([(), (Line("m.py", 2, "audit()"),)]),
    st.sampled_from([(), (Line("m.py", 3, "send()"),)]),
    st.sampled_from([{}, {"The tests would not notice.": {}}]),
)


@given(questions, reviews, st.sampled_from([REASONED, GUESS]))
def test_every_open_question_and_every_review_that_does_not_accept_is_in_the_verdict(asked, review, origin):
    verdict = weigh(CLEAN, asked, review, origin)
    said = " ".join([*verdict.doubts, *verdict.unchecked])
    assert all(text in said for text in [*asked.doubts, *asked.gaps])
    assert not review or (review.objection in " ".join(verdict.doubts) and review.failure in said)


@given(questions, reviews)
def test_a_word_clears_no_suspicion_and_a_guess_must_leave_no_gap(asked, review):
    reasoned, guess = (weigh(CLEAN, asked, review, origin) for origin in (REASONED, GUESS))
    assert set(asked.doubts) <= set(reasoned.doubts) and reasoned.loses_work == bool(asked.bypassed)
    assert set(asked.gaps) <= set(guess.doubts)
    if review in (None, Review()):
        assert reasoned.doubts == asked.doubts and reasoned.unchecked[:-1] == asked.gaps


@given(reviews)
def test_a_reasoned_patch_is_high_only_after_a_review_with_new_inputs(review):
    assert "new inputs" in "".join(weigh(CLEAN, Questions(), review, REASONED).unchecked)
    assert not weigh(CLEAN, Questions(), Review(has_new_inputs=True), REASONED).unchecked


CHECKS = ["assert total(5, 0) == 5", "assert total(\n        1, 2\n    ) == 3", "self.assertEqual(total(2, 2), 4)"]
LOOSER = ["assert total(5, 0) is not None", "assert True", "# assert total(5, 0) == 5", "assert total(5, 0) >= 0"]


def file_with(*checks):
    return {"test_m.py": "def test_total():\n" + "".join(f"    {check}\n" for check in ("total(0, 0)", *checks))}


@given(st.permutations(CHECKS), st.integers(0, 2), st.sampled_from(LOOSER))
def test_tests_may_be_added_to_and_renamed_but_not_loosened(checks, n, looser):
    baseline = Baseline(encoded(file_with(*checks)))
    assert list(lost_checks(baseline, encoded(file_with(*checks[:n], looser, *checks[n + 1 :])), {}))
    assert not list(lost_checks(baseline, encoded(file_with(*checks[:n], looser, *checks[n:])), {}))
    renamed = encoded({path: text.replace("total", "gross") for path, text in file_with(*checks).items()})
    assert not list(lost_checks(baseline, renamed, {})) and renamed_tests(baseline, renamed) == {
        "test_m.py::test_total"
    }
    assert not renamed_tests(baseline, {"test_m.py": renamed["test_m.py"].replace(b"== 5", b"!= 6")})


def outcomes(**given):
    return {(name := f"t.py::{key}".removesuffix("::file")): Outcome(id=name, outcome=o) for key, o in given.items()}


@pytest.mark.parametrize(
    ("old_after", "new_after", "words"),
    [
        (outcomes(a="passed", b="passed"), outcomes(a="passed", b="passed"), ""),
        (outcomes(a="passed", b="failed"), outcomes(a="passed", b="passed"), "weakens t.py::b"),
        (outcomes(a="passed", b="failed"), outcomes(a="passed"), "removes t.py::b, which fails"),
        (outcomes(a="failed"), outcomes(a="skipped"), "makes t.py::a skip"),
        (outcomes(file="broken"), {}, "removes t.py, which fails"),
        (outcomes(file="broken"), outcomes(a="passed"), "weakens t.py:"),
        (outcomes(file="broken"), outcomes(file="broken"), ""),
    ],
)
def test_the_tests_of_a_file_that_did_not_import_count_as_old_tests(old_after, new_after, words):
    said = "".join(weakened([outcomes(file="broken"), old_after, outcomes(file="broken"), new_after]))
    assert words in said and bool(said) == bool(words)


@pytest.mark.parametrize(("cases", "is_lost"), [(1, True), (2, False)])
def test_assertions_may_become_the_cases_of_a_test(cases, is_lost):
    old, new = (encoded({"t.py": "def test_f():\n" + "    assert f()\n" * count}) for count in (2, 1))
    runs = outcomes(**{f"test_f[{number}]": "passed" for number in range(cases)})
    assert bool(list(lost_checks(Baseline(old), new, runs))) == is_lost


DOCTEST = 'def f(x):\n    """Doubles.\n\n    >>> f(4)\n    8\n    >>> f(1)\n    2\n    """\n    return x + x\n'


@pytest.mark.parametrize(
    ("outcome", "old", "new", "is_doubted"),
    [
        ("failed", "    8", "    6", True),
        ("failed", "f(4)", "f(4)  # doctest: +SKIP", True),
        ("failed", "Doubles.\n", "Twice x.\n\n    >>> f(0)\n    0", False),
        ("passed", "    8", "    6", False),
        ("passed", "    >>> f(4)\n    8\n", "", True),
        (None, ">>> f(4)", ">>> f(5)", False),
    ],
)
def test_the_examples_of_a_doctest_that_runs_are_tests(outcome, old, new, is_doubted):
    tests = [Outcome(id="m.py::m.f", outcome=outcome, file="m.py", in_source=True)] if outcome else []
    candidate = patched({"m.py": DOCTEST}, {"m.py": DOCTEST.replace(old, new)}, *tests)
    assert bool(list(changed_expectations(candidate))) == is_doubted


@pytest.mark.parametrize(
    ("reader", "covered", "new", "is_doubted"),
    [
        ("test_m.py", "m.py", "3.5\n", True),
        ("test_m.py", "m.py", "3.05\n4.10\n", False),
        ("m.py", "m.py", "3.5\n", False),
        ("test_m.py", "test_m.py", "3.5\n", False),
    ],
    ids=["expected data", "added to", "a template", "the test's subject"],
)
def test_a_file_that_a_test_reads_to_compare_with_is_part_of_it(reader, covered, new, is_doubted):
    test = Outcome(id="t", outcome="failed", file="test_m.py", readers={"a.txt": reader}, covered={covered: [1]})
    assert bool(list(changed_expectations(patched({"a.txt": "3.05\n"}, {"a.txt": new}, test)))) == is_doubted


@given(bodies, st.sets(st.integers(2, 5)))
def test_a_changed_line_is_either_run_or_reported(body, run):
    code = ChangedCode(patched({"m.py": function()}, {"m.py": function(*body)}))
    assert {line.number for line in lines_not_run(code, Coverage({"t": ran([*run, 6])}))} == {2, 3, 4, 5} - run
    assert lines_not_run(code, Coverage({})) is None


expressions = st.sampled_from(["a < b", "a + 1", "min(a, b)", "(a) and (b)", "a if b else 0", "a // (b - 2)"])


@given(expressions, expressions)
def test_mutants_parse_and_change_only_what_the_patch_wrote(kept, written):
    old, new = (source_of("m.py", function(f"x = {kept}", *more).encode()) for more in ([], [f"y = {written}"]))
    texts = [edited(new.text, [edit]) for edit in mutations(old, new, {2, 3, 4})]
    assert texts and not list(mutations(old, new, {2, 4}))
    assert all(ast.parse(text) and text != new.text and f"x = {kept}\n" in text for text in texts)


def test_a_bare_annotation_is_not_an_untested_line():
    code = ChangedCode(
        patched({"m.py": "def f():\n    pass\n"}, {"m.py": "def f():\n    a: int\n    a = 1\n    b = 2\n"})
    )
    assert [line.number for line in lines_not_run(code, Coverage({"t": ran([3])}))] == [4]


def test_the_rest_of_a_changed_line_is_not_mutated():
    old, new = (source_of("m.py", function(f"x = a // 100 {sign} b").encode()) for sign in "+-")
    assert [edit.text for edit in mutations(old, new, {2})] == ["a // 100 + b"]
