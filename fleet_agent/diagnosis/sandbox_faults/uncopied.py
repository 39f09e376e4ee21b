"""Find files that a test's code names and the user has, but that are not in the sandbox's copy.

This catches what the runtime hooks miss: access from compiled code or a subprocess, and optional imports.
"""

import ast
import glob
import os
import re
from collections.abc import Iterator
from functools import lru_cache

from fleet_agent.core.outcome import Outcome
from fleet_agent.core.source import Source
from fleet_agent.languages.python import syntax
from fleet_agent.repo.workspace import Workspace

_FILE_NAME = re.compile(r"(\w[\w.-]*/)*[\w*.-]{0,100}\.[A-Za-z]\w*")  # never above the folder, and `*` only last


def uncopied_files(workspace: Workspace, test: Outcome) -> Iterator[str]:
    """Yield paths relative to the repository. Each name is tried from there, and from its own file's folder."""
    for path, lines in test.covered.items():
        ran = {0, *lines}
        for name in dict.fromkeys(name for name, line in _names(workspace.baseline.source(path)) if line in ran):
            for folder in dict.fromkeys(("", os.path.dirname(path))):
                pattern = os.path.join(glob.escape(folder), name)
                found = sorted(map(os.path.normpath, glob.glob(pattern, root_dir=workspace.repo)))
                if workspace.files.keys().isdisjoint(found):
                    yield from (match for match in found if (workspace.repo / match).is_file())


@lru_cache(maxsize=256)
def _names(source: Source) -> list[tuple[str, int]]:
    """Return each file name in the source with its line. An import gets line 0, since it affects every test."""
    found = []
    for node in ast.walk(source.module):
        if isinstance(node, ast.Try):
            statements = [part for part in node.body if isinstance(part, ast.Import | ast.ImportFrom)]
            found += [(f"{module.replace('.', '/')}.py", 0) for part in statements for module in syntax.imported(part)]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and _FILE_NAME.fullmatch(node.value):
            found.append((node.value, node.lineno))
    return found
