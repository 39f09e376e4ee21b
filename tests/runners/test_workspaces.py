import json

import pytest

from fleet_agent.core.files import LazyFiles
from fleet_agent.errors import InputError
from fleet_agent.pipeline.intake import repo_context
from fleet_agent.runners.node_scripts import expand_scripts
from fleet_agent.runners.registry import detected_command
from fleet_agent.runners.suggestions import suggested_command
from tests.runners.conftest import with_node_tools
from tests.support import committed


def package(name, test=None, **more):
    return json.dumps({"name": name, "scripts": {"test": test} if test else {}, **more})


def encoded(files):
    return {path: text.encode() for path, text in files.items()}


NODE = {
    "package.json": package("top", workspaces=["apps/*", "libs/**", "!libs/old"], devDependencies={"vitest": "3"}),
    "apps/web/package.json": package("@shop/web", "vitest", dependencies={"@shop/sum": "*"}),
    "apps/docs/package.json": package("docs"),
    "libs/sum/package.json": package("@shop/sum", "jest"),
    "libs/old/package.json": package("old", "mocha"),
}
PNPM = {**NODE, "package.json": package("top"), "pnpm-workspace.yaml": "packages:\n  - 'apps/*'\n"}
BOTH = "cd libs/sum && jest && cd ../../apps/web && vitest && cd ../.."
WEB = "cd apps/web && vitest && cd ../.."
GO = {"go.mod": "", "a_test.go": "", "text/go.mod": "", "text/b/b_test.go": "", "tools/go.mod": ""}
CRATES = {"Cargo.toml": "[workspace]\n", "app/Cargo.toml": "[package]\n", "app/src/lib.rs": ""}


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("pnpm -r test", BOTH),
        ("npm test --workspaces --if-present", BOTH),
        ("yarn workspaces foreach -Apt run test", BOTH),
        ("yarn workspace @shop/web test", WEB),
        ("npm test -w apps/web", WEB),
        ("pnpm --filter './apps/*' test", WEB),
        ("npm --prefix apps/web test", WEB),
        ("CI=1 pnpm -F web test -t sums", "cd apps/web && CI=1 vitest -t sums && cd ../.."),
        ("pnpm --filter=docs exec tsc", "cd apps/docs && tsc && cd ../.."),
        ("pnpm -r test -- libs/sum/a.test.js", "cd libs/sum && jest a.test.js && cd ../.."),
        ("cd apps/web && npm test -- --bail", "cd apps/web && vitest --bail"),
        ("pnpm vitest run", "vitest run"),
        ("pnpm -F web test; true", f" ({WEB}) ; true"),
        ("pnpm --filter web... test", None),
        ("pnpm --unknown -r test", None),
        ("(cd apps/web && npm test)", None),
        ("npm ci", None),
    ],
)
def test_a_package_managers_call_becomes_the_scripts_that_it_runs(command, text):
    assert expand_scripts(command, encoded(NODE)) == (text or command)


@pytest.mark.parametrize(
    ("files", "arguments", "command"),
    [
        (NODE, [], "npm test --workspaces --if-present"),
        (PNPM, ["-t", "a b"], "pnpm -r test -- -t 'a b'"),
        (GO, ["-short"], "go test ./... -short && cd text && go test ./... -short"),
        (GO, ["./text/b/..."], "cd text && go test ./b/..."),
        ({**GO, "go.work": "use (\n\t./text // ours\n)"}, [], "GOWORK=off go test ./... && cd text && go test ./..."),
        ({"go.mod": "", "a_test.go": "", "examples/go.mod": "", "examples/a_test.go": ""}, [], "go test ./..."),
        (CRATES, [], "cargo test --workspace"),
        (CRATES, ["-p", "app"], "cargo test -p app"),
    ],
)
def test_the_root_runs_every_members_tests(files, arguments, command):
    assert detected_command(encoded(files), arguments) == command


@pytest.mark.parametrize(
    ("files", "member", "root", "command"),
    [
        (NODE, "apps/web", ".", "cd apps/web && npm test"),
        (PNPM, "apps/web", ".", "cd apps/web && npm test"),
        (
            {**NODE, "package.json": package("top", "jest", workspaces=["*/*"])},
            "apps/docs",
            ".",
            "npm test -- apps/docs/",
        ),
        (NODE, "libs/old", "libs/old", "npm test"),
        (CRATES, "app", ".", "cd app && cargo test"),
        ({"a/b/Cargo.toml": 'c = { path = "../c" }', "a/c/Cargo.toml": ""}, "a/b", "a", "cd b && cargo test"),
        ({"a/Cargo.toml": 'c = { path = "../../elsewhere" }'}, "a", "a", "cargo test"),
        ({**GO, "go.work": "use ./text"}, "text", ".", "cd text && go test ./..."),
        ({**GO, "text/go.mod": "replace shop => ../"}, "text", ".", "cd text && go test ./..."),
        (GO, "text", "text", "go test ./..."),
        ({**CRATES, "app/test_app.py": "def test_it(): ..."}, "app", "app", None),
    ],
)
def test_a_member_brings_what_it_depends_on(repo, files, member, root, command):
    top = committed(repo(files))
    task = repo_context(top / member, [], {}).task
    assert (task.repo, task.command) == (top / root, command)


def test_a_members_own_paths_and_command_keep_their_meaning(repo):
    task = repo_context(repo(CRATES) / "app", [], {"command": "cargo check", "files": ["src/lib.rs"]}).task
    assert (task.command, task.files) == ("cd app && cargo check", ["app/src/lib.rs"])


def test_members_with_files_of_the_same_name_get_results_by_test(repo, opened):
    check = 'require("node:test")("is two", () => require("node:assert").equal(require("./one"), 2));'
    files = {
        **NODE,
        "apps/web/package.json": package("web", "vitest --globals"),
        "apps/web/one.test.js": 'it("is two", () => expect([require("./one")]).toEqual([2]));',
        "libs/sum/package.json": package("sum", "node --test"),
        "libs/sum/one.test.js": check,
    }
    files |= dict.fromkeys(["apps/web/one.js", "libs/sum/one.js"], "module.exports = 1;\n")
    project = opened(with_node_tools(repo(files)), command="pnpm -r test")
    web, library = "apps/web/one.test.js::is two", "libs/sum/one.test.js::is two"
    assert list(project.failing) == [web, library] and "+ Received" in project.failing[web].message
    assert project.judge("libs/sum/one.js", "1", "2").fixed == (library,)


def test_a_patch_from_one_member_may_not_break_another(repo, opened):
    check = 'require("node:test")("is %d", () => require("node:assert").equal(require("../../libs/sum/one"), %d));'
    files = {
        **NODE,
        "apps/web/package.json": package("web", "node --test"),
        "apps/web/one.test.js": check % (2, 2),
        "libs/sum/package.json": package("sum", "node --test"),
        "libs/sum/one.test.js": check % (1, 1),
        "libs/sum/one.js": "module.exports = 1;\n",
    }
    project = opened(repo(files) / "apps/web")
    assert list(project.failing) == ["apps/web/one.test.js::is 2"]
    assert project.objection("libs/sum/one.js", "1", "2") == "it breaks libs/sum/one.test.js::is 1"


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"pom.xml": "", "Makefile": "test:"}, "mvn --offline test"),
        ({"Makefile": "all:\ncheck: all"}, "make check"),
        ({"web/package.json": package("web", "jest")}, "cd web && npm test"),
        ({"notes.txt": ""}, ""),
    ],
)
def test_a_command_is_suggested_from_the_build_files(files, command):
    assert suggested_command(encoded(files)) == command


def test_a_project_with_no_known_runner_is_told_which_command_to_pass(repo, opened):
    with pytest.raises(InputError, match=r'(?s)No test runner was found.*--command "cmake .*ctest'):
        opened(repo({"CMakeLists.txt": "", "main.c": ""}))


def test_finding_a_runner_reads_no_asset():
    texts = {"web/package.json": b"{}", "web/a.test.js": b"require('node:test')"}
    files = LazyFiles(["web/film.mp4", *texts], texts.__getitem__)  # reading the film raises
    assert detected_command(files) == "node --test"
    assert suggested_command(files) == "cd web && node --test"
