"""Dependencies that a patch declares. We never install a package that a model named."""

import posixpath
import shlex
from collections.abc import Iterator

from fleet_agent.agent.edits.draft import Texts, changes_of
from fleet_agent.agent.tools.session import Shell
from fleet_agent.core.baseline import Baseline, Changes, source_of
from fleet_agent.errors import EnvironmentFault
from fleet_agent.languages.manifests import added_dependencies, install_command, lock_file, manifest_of


def check_installed(texts: Texts, baseline: Baseline, shell: Shell) -> None:
    """Raise EnvironmentFault, with the command for the user, if the edits declare a package that is not installed."""
    for path, text in texts.items():
        manifest = manifest_of(path)
        if manifest and text and path in baseline.files:
            enter = f"cd {shlex.quote(posixpath.dirname(path) or '.')}"
            names = added_dependencies(path, baseline.source(path).text, text)
            probes = {name: f"{enter} && {manifest.probe.format(name=name)}" for name in names}
            if missing := [name for name in names if shell(probes[name], changes_of(texts, baseline)).code]:
                raise EnvironmentFault(
                    f"The model's patch adds {', '.join(missing)} to {path}, and that is not installed. "
                    "If you trust the package, install it and run this again:\n"
                    f"  {install_command(path, missing, baseline.files)}"
                )


def lock_warnings(changes: Changes, baseline: Baseline) -> Iterator[str]:
    for path, content in changes.items():
        lock = lock_file(path, baseline.files)
        if lock and content and lock not in changes:
            names = added_dependencies(path, baseline.source(path).text, source_of(path, content).text)
            if names:
                command = install_command(path, names, baseline.files)
                yield f"The patch adds {', '.join(names)} to {path}, so {lock} needs updating: {command}"
