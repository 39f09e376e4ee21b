"""A run's records in words, for the terminal, the report and a pull request alike."""

from fleet_agent.runs.records import Attempt, Result


def headline(result: Result) -> str:
    spent = f"{result.attempts} attempt{'s' * (result.attempts != 1)} and {result.seconds:.0f} s"
    if result.status == "nothing_to_fix":
        return "Nothing to fix: no test fails."
    if result.status == "solved":
        return f"Solved in {spent}. The patch passed again in a fresh sandbox."
    if result.status == "unverified":
        return f"Unverified: no test confirms this patch. It is the best of {spent}, judged by {result.judge}."
    kept = "The best attempt is kept, and it FAILS." if result.patch else ""
    if result.verified:
        kept = "The patch fixes some tests and breaks none." if result.failing else "The patch passes."
    word = {"unsolved": "Unsolved", "interrupted": "Interrupted", "error": "Stopped"}[result.status]
    return f"{word} after {spent}. {kept}".rstrip()


def describe(attempt: Attempt) -> str:
    """How the attempt came about, on one line."""
    fork = attempt.fork
    if fork is None:
        return attempt.how
    old, new = (" ".join(text.split()) or text for text in (fork.old, fork.new))
    old, new = (text if len(text) <= 36 else text[:33] + "..." for text in (old, new))
    return f"{attempt.how}, forked at line {fork.line}: {old!r} -> {new!r}"
