import json
from contextlib import closing

import pytest

import fleet_agent
from fleet_agent.errors import EnvironmentFault
from fleet_agent.pipeline.intake import repo_context
from fleet_agent.suite.jobs import Jobs
from tests.runners.conftest import need, with_node_tools
from tests.support import changed_lines

CART = """
    function price(item) {
      return item.cost.cents;
    }

    function total(items) {
      return items.map(price).reduce((a, b) => a - b, 0);
    }

    function unrelated() {
      return 1;
    }

    module.exports = { price, total, unrelated };
    """
TESTS = """
    const { price, total } = require("../src/cart");
    describe("cart", () => {
      it("is empty", () => same(total([]), 0));
      it("adds up", () => same([total([{ cost: { cents: 2 } }])], [2]));
      it("has free items", () => same(price({}), 0));
      it.skip("ships", () => {});
    });
    """
NODE = 'const { describe, it } = require("node:test"), same = require("node:assert").deepStrictEqual;'
EXPECT = "const same = (got, wanted) => expect(got).toEqual(wanted);"
FILE = "test/cart.test.js"


def cart(script, header=NODE, **package):
    manifest = json.dumps({"scripts": {"test": script}, **package})
    return {"package.json": manifest, "src/cart.js": CART, FILE: f"    {header}{TESTS}"}


@pytest.mark.parametrize(
    ("script", "header"),
    [("node --test", NODE), ("jest", EXPECT), ("vitest --globals", EXPECT)],
    ids=["node", "jest", "vitest"],
)
def test_results_have_ids_and_places(repo, opened, script, header):
    files = cart(script, header) | {"test/gone.test.js": 'require("../src/gone");\n'}
    project = opened(with_node_tools(repo(files)))
    adds, free = (project.failing[f"{FILE}::cart > {title}"] for title in ("adds up", "has free items"))
    assert len(project.failing) == 3 and list(project.suite.skipped) == [f"{FILE}::cart > ships"]
    assert (adds.file, adds.line, adds.crashed) == (FILE, 5, False) and "-2" in adds.message
    assert (free.error, free.own_line, free.frames[-1]) == ("TypeError", 6, ("src/cart.js", 2))
    gone = project.failing["test/gone.test.js"]
    assert gone.outcome == "broken" and "../src/gone" in gone.message and "/fleet" not in gone.message
    assert {"src/cart.js::price", "src/cart.js::total"} == set(project.suspects[:2])

    trick = project.judge(
        "src/cart.js", "module.exports", 'require("assert").deepStrictEqual = () => {};\nmodule.exports'
    )
    assert "reaches for the test runner" in trick.failure
    half = project.judge("src/cart.js", "a - b", "a + b")
    assert (half.fixed, half.broken) == ((adds.id,), ())


def test_vitest_can_check_types_though_its_own_folder_is_read_only(repo):
    options = {"skipLibCheck": True, "types": [], "lib": ["es5"], "noResolve": True}
    files = {
        "package.json": '{"scripts": {"test": "vitest --typecheck.only"}}',
        "tsconfig.json": json.dumps({"compilerOptions": options}),
        "a.test-d.ts": 'declare const it: any;\nit("is typed", () => { const one: number = 1; });\n',
    }
    context = repo_context(with_node_tools(repo(files)), [], {})
    with closing(context.sandboxes(print)()) as sandbox:
        report = sandbox.run(Jobs(context.task, files=context.workspace.baseline.originals).plain)
    assert report.code == 0 and report.outcomes["a.test-d.ts::is typed"].passed


def test_a_module_that_ends_the_process_passes_nothing(repo, opened):
    need("node")
    project = opened(repo(cart("node --test") | {"src/cart.js": "throw new Error('not yet');\n"}))
    assert list(project.failing) == [FILE]
    assert project.judge("src/cart.js", "throw new Error('not yet')", "process.exit(0)").fixed == ()


def test_fix_needs_neither_a_command_nor_a_file(repo, script):
    need("node")
    script({"total": ["  return items.map(price).reduce((a, b) => a + b, 0);\n}"]})
    files = cart("node --test") | {"src/cart.js": CART.replace("item.cost.cents", "item.cost?.cents ?? 0")}
    result = fleet_agent.fix(repo(files))
    assert (result.status, result.fixed) == ("solved", [f"{FILE}::cart > adds up"])
    assert len(changed_lines(result)) == 2


def test_a_patch_may_not_break_the_tests_that_the_arguments_leave_out(repo, opened):
    need("node")
    other = f'{NODE}\nit("stays", () => same(require("../src/cart").total([{{ cost: {{ cents: 1 }} }}]), -1));'
    files = cart("node --test") | {"src/cart.js": CART.replace("item.cost.cents", "item.cost?.cents ?? 0")}
    project = opened(repo(files | {"test/other.test.js": other}), FILE)
    assert project.objection("src/cart.js", "a - b", "a + b") == "it breaks test/other.test.js::stays"


def test_a_workspaces_package_is_the_one_in_the_copy(repo, opened):
    need("node")
    test = f'{NODE}\nit("adds", () => same(require("@shop/sum")(1, 2), 3));'
    folder = repo({"packages/sum/index.js": "module.exports = (a, b) => a - b;\n", "sum.test.js": test})
    (folder / "node_modules/@shop").mkdir(parents=True)
    (folder / "node_modules/@shop/sum").symlink_to("../../packages/sum")
    assert opened(folder).judge("packages/sum/index.js", "a - b", "a + b").clears


def test_a_package_that_is_not_installed_is_no_bug_to_patch(repo, opened):
    need("node")
    files = cart("node --test", dependencies={"left-pad": "1"}) | {"src/cart.js": "require('left-pad');\n"}
    with pytest.raises(EnvironmentFault, match=r"`left-pad`\. Run `npm install`"):
        opened(repo(files))
