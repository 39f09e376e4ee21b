"""Find test helper modules outside test folders. Patching a helper can make tests pass without fixing anything."""

import ast
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import PurePosixPath

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate
from fleet_agent.languages.python import syntax
from fleet_agent.languages.usages import files_with

_HELPER_PATH = re.compile(
    r"testing|specs?|fixtures|factories|fakes?|mocks?|stubs|test_\w+|\w+_tests?"
    r"|test(util|lib|help|support|data|tool|case|suite|app|proj|base|common|kit|bed|env|infra)\w*"
)
_TEST_LIBRARIES = {"pytest", "mock", "hypothesis", "factory"}
_ASSERTION_NAME = re.compile(r"_*(assert|expect|check|verify|should|ensure)", re.I)


def support_files(
    baseline: Baseline, modules: Mapping[str, str], test_files: Collection[str], is_test: Callable[[str], bool]
) -> set[str]:
    """Return the modules that look like test helpers, that tests import, and that no other code imports."""
    by_last_name: dict[str, set[str]] = {}
    for path in modules.values():
        by_last_name.setdefault(syntax.module_name(path), set()).add(path)
    found: set[str] = set()
    pending = [*test_files, *(path for path in baseline.originals if path.endswith("conftest.py"))]
    seen = set(pending)
    for importer in pending:
        lines = re.findall(rb"^[ \t]*(?:import|from|pytest_plugins)\b.*", baseline.originals.get(importer, b""), re.M)
        words = set(re.findall(r"\w+", b" ".join(lines).decode(errors="replace")))
        for path in sorted({path for word in words for path in by_last_name.get(word, ())} - seen):
            seen.add(path)
            if not is_test(path) and _looks_like_test_helper(baseline, path):
                found.add(path)
                pending.append(path)
    return found - imported_by_product(baseline, found, is_test)


def removed_tests(candidate: Candidate) -> list[str]:
    """Return the passing tests whose functions the patch removes or renames."""
    removed = []
    for test in candidate.baseline.suite.passing.values():
        if test.file in candidate.paths and not test.in_source:
            name = test.id.partition("[")[0].rpartition("::")[2]
            definition = re.compile(rf"def {re.escape(name)}\b")
            old, new = candidate.baseline.source(test.file).text, candidate.text(test.file)
            if definition.search(old) and not definition.search(new):
                removed.append(test.id)
    return removed


def _looks_like_test_helper(baseline: Baseline, path: str) -> bool:
    parts = PurePosixPath(path.removesuffix(".py")).parts
    # `package/testing.py` is usually something that the package offers to its own users.
    in_package = (len(parts) > 1 and f"{parts[0]}/__init__.py" in baseline.originals) or parts[0] == "src"
    if _HELPER_PATH.fullmatch(parts[0]) or (not in_package and any(map(_HELPER_PATH.fullmatch, parts))):
        return True
    content = baseline.originals.get(path, b"")
    has_few_checks = 4 * (content.count(b"assert") + content.count(b"Assertion")) <= content.count(b"def ")
    if has_few_checks and (in_package or not re.search(rb"(import|from) (pytest|mock|factory|hypothesis)", content)):
        return False  # decided without parsing the file
    tree = baseline.source(path).tree
    if tree is None:
        return False
    imports = ast.Module([node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)], [])
    if not in_package and _TEST_LIBRARIES & {name.partition(".")[0] for name in syntax.imported(imports)}:
        return True
    functions = [node for _, node in syntax.statements(tree) if isinstance(node, syntax.Function)]
    return 2 * sum(map(_only_asserts, functions)) >= max(1, len(functions))


def _only_asserts(function: syntax.Function) -> bool:
    nodes = list(ast.walk(function))
    asserts = any(isinstance(node, ast.Assert) for node in nodes) or "AssertionError" in syntax.mentioned(function)
    returns_value = any(isinstance(node, ast.Return | ast.Yield) and node.value for node in nodes)
    has_side_effects = any(
        (isinstance(node, ast.Expr) and not syntax.is_docstring(node))
        or (isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load))
        or isinstance(node, ast.Global | ast.Nonlocal)
        for node in nodes
    )
    return asserts and not returns_value and (not has_side_effects or bool(_ASSERTION_NAME.match(function.name)))


def imported_by_product(baseline: Baseline, support: set[str], is_test: Callable[[str], bool]) -> set[str]:
    """Return the files in `support` that are imported by code other than tests and their helpers."""
    others = (path for path in baseline.files if path.endswith(".py") and path not in support and not is_test(path))
    imported = set()
    for name, paths in files_with(baseline, map(syntax.module_name, support), others).items():
        statement = re.compile(rb"^[ \t]*(from|import)\b[^\n#]*\b" + re.escape(name.encode()) + rb"\b", re.M)
        if any(statement.search(baseline.files[path]) for path in paths):
            imported.add(name)
    return {path for path in support if syntax.module_name(path) in imported}
