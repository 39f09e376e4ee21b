import shutil
from contextlib import ExitStack, closing
from dataclasses import dataclass

import pytest

from fleet_agent.core.candidate import Candidate, Edit, Origin
from fleet_agent.core.meter import Meter
from fleet_agent.pipeline.context import RepairContext
from fleet_agent.pipeline.inspection import Inspection, inspect
from fleet_agent.pipeline.intake import repo_context
from fleet_agent.sandbox.pool import Pool
from tests.support import ROOT, lacking, verify

NODE_TOOLS = ROOT / ".venv/node/node_modules"


def need(program):
    if not shutil.which(program):
        lacking(f"needs {program}")


def with_node_tools(folder):
    if not NODE_TOOLS.is_dir():
        lacking("needs Jest, Vitest, TypeScript and ESLint in .venv/node: see .ci/run")
    (folder / "node_modules").symlink_to(NODE_TOOLS)
    return folder


@dataclass
class Opened:
    """A project whose tests have run once, in a sandbox that is still warm."""

    context: RepairContext
    pool: Pool
    found: Inspection

    def __post_init__(self):
        self.suite = self.found.baseline.suite
        self.failing = self.suite.failing

    @property
    def suspects(self):
        return [site.span.label for site in self.context.locator.sites(self.found.baseline, self.found.change)]

    def candidate(self, path, old, new):
        start = self.found.baseline.source(path).text.index(old)
        edit = Edit(path, start, start + len(old), new)
        return Candidate(self.found.baseline, (edit,), Origin("model", path, "scripted", tuple(self.failing)))

    def judge(self, path, old, new):
        return self.found.suite.score(self.candidate(path, old, new))

    def objection(self, path, old, new, fixed=None):
        changes = self.candidate(path, old, new).changes
        return verify(self.found.suite, self.found.baseline, changes, fixed or list(self.failing)).refusal


@pytest.fixture
def opened():
    with ExitStack() as stack:

        def open_project(folder, *arguments, **settings):
            context = repo_context(folder, arguments, settings)
            pool = stack.enter_context(closing(Pool(context.sandboxes(print), 1, Meter())))
            return Opened(context, pool, inspect(context, pool, "local", print))

        yield open_project
