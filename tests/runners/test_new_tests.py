import pytest

from fleet_agent.runners.new_tests import command_for, new_test_path
from tests.runners.conftest import need

FILES = {
    "package.json": b'{"scripts": {"test": "vitest"}}',
    "web/package.json": b'{"scripts": {"test": "jest"}}',
    "ui/package.json": b"{}",
    "api/go.mod": b"",
    "api/cart/cart_test.go": b"",
    "core/Cargo.toml": b"",
    "test_a.py": b"def test_a(): ...",
}
TEST = 'require("node:test")("%s", () => require("node:assert").equal(require("./m").x, %d));\n'


@pytest.mark.parametrize(
    ("beside", "path", "command"),
    [
        ("web/src/a.spec.tsx", "web/src/new.spec.tsx", "cd web && npm test -- src/new.spec.tsx && cd .."),
        ("ui/__tests__/a.js", "ui/__tests__/new.test.js", "npm test -- ui/__tests__/new.test.js"),
        ("api/cart/cart.go", "api/cart/new_test.go", "cd api && go test ./cart && cd .."),
        ("api/main.go", "api/new_test.go", "cd api && go test . && cd .."),
        ("core/src/a/b.rs", "core/tests/new.rs", "cd core && cargo test --test=new && cd .."),
        ("tests/a_test.py", "tests/new_test.py", ""),
        ("", "test_new.py", ""),
    ],
)
def test_a_new_file_is_named_and_run_as_its_own_project_does(beside, path, command):
    assert new_test_path(FILES, beside, "new") == path
    assert command_for(FILES | {path: b""}, [path]) == command


def test_django_runs_a_new_file_with_the_users_settings():
    command = command_for(FILES, ["shop/test_new.py"], "python manage.py test blog --settings=ci")
    assert command == "python manage.py test --settings=ci shop.test_new"


def test_a_new_file_runs_though_the_command_chooses_another(repo, opened):
    need("node")
    files = {"m.js": "exports.x = 1;\n", "old.test.js": TEST % ("is one", 1)}
    project, new = opened(repo(files), "old.test.js"), TEST % ("is two", 2)
    outcomes = project.found.suite.run_new_tests({}, {"new.test.js": new})
    assert {name: test.outcome for name, test in outcomes.items()} == {"new.test.js::is two": "failed"}
    later = project.context.with_files({"new.test.js": new.encode()}, also_run=["new.test.js"])
    assert later.task.command == "node --test new.test.js && node --test old.test.js"
