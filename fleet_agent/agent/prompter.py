"""Our side of a conversation. The words are in `prompts/`, and here is what goes into them."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleet_agent.agent.context import failures
from fleet_agent.agent.context.excerpts import Excerpt, Shown, choose, excerpts, fenced, joined
from fleet_agent.agent.context.lookups import look_up
from fleet_agent.agent.context.relevance import Brief, Piece, ranked_pieces
from fleet_agent.agent.edits.draft import Draft
from fleet_agent.core.baseline import Baseline
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.outcome import Outcome
from fleet_agent.languages.registry import outline
from fleet_agent.models.chat import estimate_tokens
from fleet_agent.repo.change import hunks_between

if TYPE_CHECKING:
    from jinja2 import Environment

Said = tuple[str, Shown]  # a message, and all the lines that the conversation has shown with it

_TOKENS_FOR_A_TEST, _MOST_TESTS, _LISTED, _FILES = 1500, 4, 8, 60
_SUSPECTS = 4


def render(name: str, **values: Any) -> str:
    return _templates().get_template(f"{name}.j2").render(**values).strip()


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, FileSystemLoader

    loader = FileSystemLoader(Path(__file__).with_name("prompts"))
    templates = Environment(loader=loader, trim_blocks=True, lstrip_blocks=True)
    templates.filters["fenced"] = fenced
    return templates


class Prompter:
    def __init__(self, brief: Brief, tokens: int, first: Callable[..., str], is_small: bool = False) -> None:
        """`tokens` is the size of the usual view, and `first` renders the first message. Views differ only in code."""
        self._brief, self._visible, self._tokens, self._first = brief, brief.visible, tokens, first
        self._is_small, self._may_ask = is_small, True
        self.only_file: Excerpt | None = None  # for a small model: all the code there is, if that is one file
        self._tests = failures.most_different(brief.failing, min(_MOST_TESTS, max(1, tokens // _TOKENS_FOR_A_TEST)))

    def opening(self, tokens: int) -> Said:
        visible, brief = self._visible, self._brief
        own = [(test.file, lines) for test in self._tests for lines in failures.lines_of_test(test, visible)]
        helpers = [piece for piece in self._ranked if self._is_of_tests(piece[0])]
        tests = choose([*own, *helpers], visible.source, self._tokens // 4, {})
        others = [test.id for test in brief.failing if test not in self._tests]
        suspects = [site.span.label.partition(" (")[0] for site in brief.sites if site.lines]  # and so were run
        values = {
            "prompt": brief.prompt.strip(),
            "failures": [failures.describe(test, visible.source) for test in self._tests],
            "has_findings": any(test.is_finding for test in self._tests),
            "other_failures": _listed(others),
            "tests": excerpts(tests, visible.source, lambda _: False),
            "change": self._recent_change(),
            "our_edits": self._our_edits(),
            "upgrades": brief.change.upgrades,
            "is_culprit": bool(brief.change.culprits),
            "is_reported": bool(brief.change.culprits and not brief.change.regressed),
            "suspects": ", ".join(list(dict.fromkeys(suspects))[:_SUSPECTS]),
            "rejections": brief.rejections,
            "may_change": _listed([f"{p}::{name}" if name else p for p, name in brief.scope.entries], _FILES),
            "other_files": self._other_files(tests),
        }
        left = tokens - estimate_tokens(self._first(may_ask=True, **values))
        ranked = self._ranked if tokens <= self._tokens else ranked_pieces(brief, self._tests, is_wide=True)
        pieces = [piece for piece in ranked if not self._is_of_tests(piece[0])]
        code = choose(pieces, visible.source, max(left, tokens // 4), tests)
        shown = excerpts(code, visible.source, visible.is_source)
        values |= {"code": shown, "other_files": self._other_files(code)}
        # A small model copies the examples of requests, so it is offered them only if there is more to read.
        self._may_ask = not self._is_small or bool(values["other_files"]) or not all(e.is_whole for e in shown)
        places = {excerpt.path for excerpt in shown} | {site.span.source.path for site in brief.sites}
        is_alone = not self._may_ask and len(places | {path for path, _ in brief.scope.entries}) == 1
        self.only_file = shown[0] if is_alone and shown and brief.sites else None
        return self._first(may_ask=self._may_ask, **values), joined(tests, code)

    def answer(self, requests: list[tuple[str, str]], draft: Draft, tokens: int, is_last: bool) -> Said:
        """Answer the model's requests or, if it made none, show more of the code."""
        found = look_up(requests, self._visible, draft.seen)
        pieces = found.pieces if requests else ranked_pieces(self._brief, self._tests, is_wide=True)
        chosen = choose(pieces, draft.seen, tokens, {} if requests else draft.shown)
        is_cut = any(not chosen.get(path, frozenset()).issuperset(lines) for path, lines in found.pieces)
        values = {
            "notes": found.notes,
            "is_unasked": not requests,
            "is_cut": is_cut,
            "is_last": is_last or not self._may_ask,
        }
        return render("answer", code=self._excerpts(chosen, draft), **values), joined(draft.shown, chosen)

    def failure(self, evaluation: Evaluation, draft: Draft, is_kept: bool, tokens: int) -> Said:
        """Say how the edit failed, and show the test and the functions in its traceback if they are new."""
        suite, name = self._visible.baseline.suite, evaluation.failed_test
        before = suite.failing.get(name) or suite.passing.get(name) or Outcome(id=name, outcome="failed")
        seen = {"message": evaluation.output or evaluation.failure, "cause": "", "names": (), "outcome": "failed"}
        test = before.model_copy(update=seen | {"frames": evaluation.frames, "variables": evaluation.variables})
        pieces: list[Piece] = [(test.file, lines) for lines in failures.lines_of_test(test, self._visible)]
        for path, line in (place for place in reversed(test.frames) if place[0] not in draft.texts):
            pieces += [(path, d.lines) for d in outline(draft.seen(path)) if d.kind == "function" and line in d.lines]
        chosen = choose(pieces, draft.seen, tokens, draft.shown)
        text = render(
            "failed",
            may_ask=self._may_ask,
            notes=draft.notes,
            fixed=_listed(evaluation.fixed),
            broken=_listed(evaluation.broken),
            is_unchanged=not evaluation.changed,
            failure=failures.describe(test, draft.seen),
            code=self._excerpts(chosen, draft),
            is_kept=is_kept,
        )
        return text, joined(draft.shown, chosen)

    @cached_property
    def _ranked(self) -> list[Piece]:
        return ranked_pieces(self._brief, self._tests)

    def _is_of_tests(self, path: str) -> bool:
        return not self._visible.is_source(path) and path not in self._brief.context

    def _excerpts(self, chosen: Shown, draft: Draft) -> list[Excerpt]:
        return excerpts(chosen, draft.seen, lambda path: path not in draft.shown and self._visible.is_source(path))

    def _recent_change(self) -> str:
        """Return as many hunks as fit, those that are known to break the tests first."""
        change, left, diffs = self._brief.change, self._tokens // 5, []
        users_files = Baseline(self._visible.baseline.originals)
        hunks = [hunk for hunk in change.hunks(users_files) if self._visible.can_show(hunk.path) or not hunk.new]
        for hunk in sorted(hunks, key=lambda hunk: not change.is_culprit(hunk)):
            if (size := estimate_tokens(diff := hunk.as_diff())) <= left:
                left -= size
                diffs.append(diff)
        return "\n".join(diffs)

    def _our_edits(self) -> str:
        """Return the edits that this run has already made, so that they are not taken for the user's."""
        now = self._visible.baseline
        before = Baseline(now.originals)
        hunks = (hunk for path in now.changes for hunk in hunks_between(before.source(path), now.source(path)))
        return "\n".join(hunk.as_diff() for hunk in hunks)[: self._tokens]

    def _other_files(self, shown: Shown) -> str:
        code = [path for path in self._visible.code if path not in shown]
        folders = {path.rpartition("/")[0] for path in shown}
        near_first = sorted(code, key=lambda path: path.rpartition("/")[0] not in folders)
        return _listed(near_first, min(_FILES, self._tokens // 100))


def _listed(names: Sequence[str], most: int = _LISTED) -> str:
    return ", ".join(name[:200] for name in names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
