"""Follow-up requests (`resume --also`), which build on a run's last patch whether or not it was applied."""

from dataclasses import replace

from fleet_agent.config.task import Task
from fleet_agent.core.conclusion import Conclusion
from fleet_agent.errors import InputError
from fleet_agent.repo.patch_file import patched_paths, read_patch
from fleet_agent.repo.workspace import Workspace
from fleet_agent.runs.records import EarlierPatch
from fleet_agent.runs.store import Run

_MAX_DIFF_LENGTH = 6000  # in the prompt. The model can read the rest in the files


def last_patch(run: Run, workspace: Workspace) -> EarlierPatch:
    """Return the run's patch or, if it is a follow-up that found none, the one that it built on."""
    result, path = run.result, run.folder / "patch.diff"
    if result and result.patch and path.exists() and (result.verified or result.status == "unverified"):
        diff = path.read_bytes()
        is_doubtful = result.status == "unsolved" and not result.failing
        doubts = (result.warnings or ["It was not accepted."]) if is_doubtful else []
    elif earlier := run.header.earlier:
        diff, doubts = earlier.diff.encode(errors="surrogateescape"), earlier.doubts
    else:
        raise InputError(f"The run in {run.folder} has no working patch to build on. Resume it, or start a new one.")
    was_applied_and_edited = result is not None and result.applied and not patched_paths(workspace, diff)
    applied = was_applied_and_edited or bool(patched_paths(workspace, diff, "--reverse"))
    return EarlierPatch(
        diff=diff.decode(errors="surrogateescape"), is_applied=applied, doubts=[] if applied else doubts
    )


def with_patch(workspace: Workspace, earlier: EarlierPatch | None) -> Workspace:
    """Return the workspace with the earlier patch pending. Even an applied one is, because a commit needs it."""
    if earlier is None:
        return workspace
    diff = earlier.diff.encode(errors="surrogateescape")
    if earlier.is_applied:
        paths = patched_paths(workspace, diff, "--reverse")
        return workspace.with_pending({path: workspace.original(path) for path in paths})
    return workspace.with_pending(read_patch(workspace, diff, "The earlier patch"))


def prompt(request: str, earlier_request: str, earlier: EarlierPatch) -> str:
    asked = earlier_request.partition("\n\nThe code already has")[0].strip() or "Make the failing tests pass."
    diff = earlier.diff.encode(errors="replace").decode().rstrip()
    if len(diff) > _MAX_DIFF_LENGTH:
        diff = f"{diff[:_MAX_DIFF_LENGTH]}\n[cut: the rest is in the files]"
    return (
        f"{request.strip()}\n\nThis follows an earlier request, which still holds: {asked}\n\n"
        f"The code already has the patch for that one:\n\n```diff\n{diff}\n```"
    )


def with_earlier_doubts(conclusion: Conclusion, earlier: EarlierPatch | None, task: Task) -> Conclusion:
    """Add the earlier patch's doubts. It is delivered too, but the judge saw only the new changes."""
    if not (earlier and earlier.doubts and conclusion.changes):
        return conclusion
    doubts = (*conclusion.doubts, *(f"Of the earlier patch: {doubt}" for doubt in earlier.doubts))
    if task.min_confidence == "low":
        return replace(conclusion, doubts=doubts)
    return replace(conclusion, doubts=doubts, status="unsolved", withheld=True)
