"""Turn a conclusion into a result, and apply or commit its patch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fleet_agent.core.baseline import Changes
from fleet_agent.core.conclusion import Conclusion
from fleet_agent.delivery import commits, patches
from fleet_agent.delivery.commit_message import commit_message
from fleet_agent.diagnosis.causes import Cause
from fleet_agent.errors import FleetError
from fleet_agent.repo.git import submodule_of
from fleet_agent.repo.git_log import head_of
from fleet_agent.repo.workspace import Workspace
from fleet_agent.runs.messages import first_few
from fleet_agent.runs.records import EXIT_CODES, Alternative, Attempt, Result, Screening, failure
from fleet_agent.runs.store import Run


@dataclass(frozen=True)
class Delivery:
    out: Path | None = None  # the folder that holds runs
    apply: bool = False
    branch: str | None = None
    replaced: str = ""  # our earlier commit on that branch, which the new one replaces
    is_watching: bool = False  # in watch mode the user is still editing, so a patch is applied more cautiously

    def check(self, repo: Path) -> None:
        if self.branch is not None and not self.replaced:
            commits.check_branch(repo, self.branch)

    @property
    def makes_commit(self) -> bool:
        return self.branch is not None

    def check_diagnosis(self, repo: Path, diagnosis: Sequence[Cause]) -> None:
        """Raise before the search if every fault's top suspect is in a submodule, which cannot be committed."""
        paths = [cause.suspects[0].partition("::")[0] for cause in diagnosis if cause.suspects]
        if self.makes_commit and all(submodule_of(repo, path) for path in paths):
            commits.check_paths(repo, paths)

    def deliver(self, workspace: Workspace, conclusion: Conclusion, result: Result) -> Result:
        """Commit or apply the patch. A verified partial fix may go on a branch, but is never applied."""
        accepted = result.status in ("solved", "unverified")
        workspace, changes = workspace.on_disk, _with_earlier_patch(workspace, conclusion.changes)
        try:
            if self.branch and (accepted or result.verified) and not conclusion.withheld:
                result = self._commit(workspace, changes, self.branch, result)
            if self.apply and accepted:
                result = self._apply(workspace, changes, result)
        except (FleetError, OSError) as error:
            return failure(error, result)
        return result

    def _commit(self, workspace: Workspace, changes: Changes, branch: str, result: Result) -> Result:
        uncommitted = commits.uncommitted_files(workspace, changes)
        commits.make_branch(workspace, changes, branch, commit_message(result, uncommitted), self.replaced)
        if head_of(workspace.repo) != workspace.head:
            advice = f"The branch starts from {workspace.head[:12]}, where the run began: merge it."
            result = result.with_warning(f"HEAD moved during the run. {advice}")
        if uncommitted:
            missing = f"it lacks your uncommitted work in {first_few(uncommitted)}"
            result = result.with_warning(f"The branch is not what was tested: {missing}.")
        return result.model_copy(update={"branch": branch})

    def _apply(self, workspace: Workspace, changes: Changes, result: Result) -> Result:
        changed = workspace.changed_on_disk(workspace.files)
        if self.is_watching and changed:
            return result.with_warning(f"Nothing was applied, since {first_few(changed)} changed during the search.")
        if self.is_watching and patches.reverts_saved_work(workspace, changes):
            return result.with_warning("Nothing was applied, since the patch reverts some of your uncommitted work.")
        patches.apply(workspace, changes)
        if changed:
            result = result.with_warning(f"{first_few(changed)} changed during the search. Run the tests again.")
        return result.model_copy(update={"applied": True})


def _with_earlier_patch(workspace: Workspace, changes: Changes) -> Changes:
    """Return the changes together with the earlier patch, if this run is a follow-up."""
    return {**workspace.pending, **changes}


def write_up(run: Run, workspace: Workspace, conclusion: Conclusion) -> Result:
    """Store the patch files, and return the result."""

    def stored(name: str, changes: Changes) -> Path | None:
        if not changes:
            return None
        return run.write(name, patches.make_patch(workspace.on_disk, _with_earlier_patch(workspace, changes)))

    mask = workspace.secrets.mask
    candidates = [
        Alternative(attempt=run.numbers[finalist.key], patch=patch, evidence=list(map(mask, finalist.evidence)))
        for rank, finalist in enumerate(conclusion.finalists, 1)
        if (patch := stored(f"candidate-{rank}.diff", finalist.changes))
    ]
    kept = [run.numbers[key] for key in conclusion.kept]
    records: list[Attempt | Screening] = [*run.screened, *run.attempts]
    tried = {record.key: record for record in records}
    return Result(
        status=conclusion.status,
        exit_code=EXIT_CODES[conclusion.status],
        patch=stored("patch.diff", conclusion.changes),
        test_patch=stored("test-patch.diff", conclusion.test_changes),
        root=workspace.root,
        verified=conclusion.verified,
        confidence=conclusion.confidence,
        unchecked=list(conclusion.unchecked),
        untested_lines=None if conclusion.untested_lines is None else list(conclusion.untested_lines),
        not_run=list(map(mask, conclusion.not_run)),
        reviewed=conclusion.reviewed,
        fixed=list(conclusion.fixed),
        failing=list(conclusion.failing),
        flaky=list(conclusion.flaky),
        warnings=[*workspace.notes[:10], *map(mask, (*conclusion.doubts, *conclusion.warnings))],
        candidates=candidates,
        new_tests=list(conclusion.new_tests),
        tests_run=conclusion.tests_run,
        kept=kept,
        generators=list(dict.fromkeys(run.attempts[number - 1].generator for number in kept)),
        ruled_out=dict(Counter(record.site for record in tried.values() if not record.verdict.clears).most_common()),
    )
