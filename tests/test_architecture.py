import ast

import pytest

from tests.support import ROOT

# A part may import only from those before it.
LAYERS = [
    *("errors", "search", "core", "config", "models", "languages", "runners", "sandbox", "repo", "diagnosis"),
    *("runs", "suite", "agent", "judge", "repairs", "delivery", "pipeline", "cluster", "api", "mcp_server", "bench"),
    *("cli", "__init__", "__main__"),
]


def find_imports():
    for path in (ROOT / "fleet_agent").rglob("*.py"):
        part = path.relative_to(ROOT / "fleet_agent").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((part, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((part, [*node.module.split("."), alias.name]) for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    return list(find_imports())


def test_imports_point_down(imports):
    ours = {(part, name[1]) for part, name in imports if name[0] == "fleet_agent"}
    assert len(ours) > 30
    assert [(part, used) for part, used in ours if LAYERS.index(used) > LAYERS.index(part)] == []
    assert {used for part, used in ours if part == "search"} == {"search"}


def test_libraries_stay_in_their_places(imports):
    places = {
        "transformers": {"models"},
        "openai": set(),
        "requests": set(),
        "httpx2": {"models", "delivery"},
        "llama_cpp": {"models"},
        "docker": {"sandbox"},
        "git": {"repo"},
        "libcst": {"core"},
        "tree_sitter": {"languages"},
        "fleet": {"bench"},
        "click": {"cli"},
        "ray": {"cluster"},
    }
    assert {library: {part for part, name in imports if name[0] == library} for library in places} == places
