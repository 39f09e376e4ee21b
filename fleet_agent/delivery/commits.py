"""Commit a patch without touching the user's index or working tree."""

import re
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path

from fleet_agent.core.baseline import Changes
from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.repo.git import GitError, access_error, git, git_succeeds, git_text, submodule_of, toplevel
from fleet_agent.repo.git_log import changed_since, contents_at
from fleet_agent.repo.workspace import Workspace


def check_repository(repo: Path, flag: str) -> None:
    """Raise before the search if a commit would not be possible after it."""
    if reason := access_error(repo):
        raise InputError(f"{flag} cannot use this repository. {reason}")
    if toplevel(repo) is None or not git_succeeds(repo, "rev-parse", "--verify", "HEAD"):
        raise InputError(f"{flag} needs a git repository with a commit, and {repo} is not one.")
    if _must_sign(repo):
        try:
            _commit_tree(repo, "HEAD^{tree}", "HEAD", "Test the signing key")
        except GitError as error:
            raise EnvironmentFault(f"`commit.gpgsign` is set, and git cannot sign. {error}") from error


def check_paths(repo: Path, paths: Iterable[str]) -> None:
    for path in paths:
        if inner := submodule_of(repo, path):
            raise InputError(
                f"{path} is in the submodule {inner.relative_to(repo)}, so no commit here can change it.\n"
                "Use --apply or the patch, and commit in the submodule."
            )


def check_branch(repo: Path, name: str) -> None:
    check_repository(repo, "--branch")
    if name.startswith("-") or name == "HEAD" or not git_succeeds(repo, "check-ref-format", f"refs/heads/{name}"):
        raise InputError(f"{name!r} is not a valid branch name.")
    for other in git_text(repo, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split():
        if f"{other}/".startswith(f"{name}/") or name.startswith(f"{other}/"):  # git keeps names as paths
            raise InputError(f"The branch {other} exists already. Choose another name, or delete it.")


def commit(workspace: Workspace, changes: Changes, message: str, parent: str) -> str:
    """Return a new commit on top of `parent`. It replaces whole files, so `parent` must not be newer than them."""
    check_paths(workspace.repo, changes)
    top = workspace.root
    with tempfile.TemporaryDirectory() as folder:
        env = {"GIT_INDEX_FILE": f"{folder}/index"}
        git(top, "read-tree", parent, env=env)
        for path, content in changes.items():
            name = workspace.from_root(path)
            if content is None:
                git(top, "update-index", "--force-remove", "--", name, env=env)
                continue
            Path(folder, "blob").write_bytes(content)
            stored = git(top, "--literal-pathspecs", "ls-tree", parent, "--", name).split()[:3]  # mode, type and hash
            # As `git add` does, apply the attributes and autocrlf, except to a file that is stored with CRLF.
            has_crlf = bool(stored) and b"\r\n" in git(top, "cat-file", "blob", stored[2].decode())
            filters = "--no-filters" if has_crlf else f"--path={name}"
            blob = git_text(top, "hash-object", "-w", filters, f"{folder}/blob")
            own_mode = "100755" if workspace.mode_after(path, changes) & stat.S_IXUSR else "100644"
            mode = stored[0].decode() if stored else own_mode
            git(top, "update-index", "--add", "--cacheinfo", mode, blob, name, env=env)
        tree = git_text(top, "write-tree", env=env)
    parent = git_text(top, "rev-parse", parent)
    return _commit_tree(top, tree, parent, f"{message}\n\n{_trailer(tree, parent)}")


def _commit_tree(repo: Path, tree: str, parent: str, message: str) -> str:
    env: dict[str, str] = {}
    for role in ("AUTHOR", "COMMITTER"):
        if not git_succeeds(repo, "-c", "user.useConfigOnly=true", "var", f"GIT_{role}_IDENT"):
            env |= {f"GIT_{role}_NAME": "fleet-agent", f"GIT_{role}_EMAIL": "fleet-agent@localhost"}
    signing = ["--gpg-sign"] if _must_sign(repo) else []  # commit-tree ignores the setting
    return git_text(repo, "commit-tree", *signing, tree, "-p", parent, "-m", message, env=env)


def _must_sign(repo: Path) -> bool:
    return git_text(repo, "config", "--type=bool", "--default=false", "commit.gpgsign") == "true"


def ancestry(repo: Path, name: str) -> tuple[str, list[str], str]:
    """Return a commit's tree, parents and message, read from its object because a shallow clone hides parents."""
    head, _, message = git(repo, "cat-file", "commit", name).decode(errors="replace").partition("\n\n")
    return head.split()[1], re.findall(r"^parent (\w+)", head, re.M), message


def is_ours(repo: Path, name: str) -> bool:
    """Return whether `commit` made it, and nobody has amended or rebased it since."""
    tree, parents, message = ancestry(repo, name)
    return len(parents) == 1 and _trailer(tree, parents[0]) in message


def _trailer(tree: str, parent: str) -> str:
    return f"Fleet-Agent-Patch: {parent[:12]}..{tree[:12]}"


def make_branch(workspace: Workspace, changes: Changes, name: str, message: str, replaced: str = "") -> None:
    """Commit the changes on a branch from the tested commit, even if the user has committed since.

    The branch must not exist or, if `replaced` is given, must point at that commit.
    """
    new = commit(workspace, changes, message, workspace.head)
    git(workspace.repo, "update-ref", "--create-reflog", f"refs/heads/{name}", new, replaced)


def replaceable_tip(repo: Path, name: str) -> str:
    """Return the branch's tip if `commit` made it and it is not checked out anywhere, and otherwise ""."""
    listed = git(repo, "for-each-ref", "--format=%(objectname) %(worktreepath)", f"refs/heads/{name}").split()
    return listed[0].decode() if len(listed) == 1 and is_ours(repo, listed[0].decode()) else ""


def uncommitted_files(workspace: Workspace, changes: Changes) -> list[str]:
    """Return the files that the tests ran with, but that would be missing or different in the commit."""
    differing = {*changed_since(workspace.repo, workspace.head), *workspace.changed_on_disk(workspace.files)}
    paths = sorted(differing - changes.keys() - workspace.included)
    committed = contents_at(workspace.repo, workspace.head, paths)
    tested = {path: workspace.original(path) for path in paths}
    # `contents_at` gives an absent file as empty, so an empty one, such as a new `__init__.py`, always counts.
    return [path for path, content in tested.items() if content == b"" or (content or b"") != committed.get(path)]
