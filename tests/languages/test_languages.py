import textwrap

import pytest

from fleet_agent.core.source import Source
from fleet_agent.languages.registry import is_test_or_settings, language_of, outline

FILES = {
    "a.js": """
        import fs from "node:fs";
        const { join } = require("node:path");
        export const RATE = { tax: 2 };
        export const half = (n) => n / 2;
        class Cart {
          total(
            tax,
          ) {
            function inner() {}
          }
        }
        Cart.prototype.clear = function () {};
        (function () {
          function wrapped() {}
        })();
        describe("x", () => { function hidden() {} });
        module.exports = {
          open() {},
        };
        """,
    "a.ts": """
        export interface Item { cost: number }
        export class Cart<T> {
          @logged
          private add(item: T): void {}
        }
        export default function (): void {}
        """,
    "a.go": """
        package a
        import "fmt"
        const (
            Low = iota
            High
        )
        type Cart[T any] struct{}
        func (c *Cart[T]) Total() int {
            return 0
        }
        """,
    "a.rs": """
        use std::fmt;
        #[derive(Debug)]
        pub struct Cart<T>(T);
        impl<T> Cart<T> {
            #[inline]
            pub fn total(&self) {}
        }
        impl<T> fmt::Display for Cart<T> {
            fn fmt(&self) {}
        }
        #[cfg(test)]
        mod tests {
            #[test]
            fn adds() {}
        }
        """,
}
OUTLINES = {
    "a.js": "RATE 3-3, half 4-4, Cart 5-11, Cart.total 6-10, Cart.clear 12-12, wrapped 14-14, exports 17-19, "
    "exports.open 18-18",
    "a.ts": "Item 1-1, Cart 2-5, Cart.add 3-4, default 6-6",
    "a.go": "Low 3-6, Cart 7-7, Cart.Total 8-10",
    "a.rs": "Cart 2-3, Cart 4-7, Cart.total 5-6, Display for Cart 8-10, Display for Cart.fmt 9-9, tests 11-15, "
    "tests.adds 13-14",
}


def source(path, text=None):
    return Source(path, textwrap.dedent(text or FILES[path]).lstrip("\n").encode())


@pytest.mark.parametrize("path", FILES)
def test_outline(path):
    found = [f"{d.name} {d.lines.start}-{d.lines[-1]}" for d in outline(source(path)) if d.kind != "import"]
    assert ", ".join(found) == OUTLINES[path]


@pytest.mark.parametrize("path", FILES)
def test_a_syntax_error_has_its_line(path):
    whole = source(path)
    assert language_of(path).syntax_error(whole) == ""
    assert language_of(path).syntax_error(source(path, whole.text + ")\n")).startswith(f"line {len(whole.lines) + 1}:")


def test_a_header_is_the_whole_signature():
    assert next(d.header for d in outline(source("a.js")) if d.name == "Cart.total") == range(6, 9)


def test_tests_inside_source_files():
    assert language_of("a.rs").inline_tests(source("a.rs")) == [range(11, 16)]
    vitest = source("a.ts", "export const a = 1;\nif (import.meta.vitest) {\n  it('a', () => {});\n}\n")
    assert language_of("a.ts").inline_tests(vitest) == [range(2, 5)]


@pytest.mark.parametrize(
    ("path", "text", "wanted"),
    [
        ("test/a.ts", "import a from '../src/a.js'; import '@/b'; require('..')", "src/a.ts src/b/index.js index.js"),
        ("cmd/a_test.go", 'package a\nimport "example.com/m/pkg/b"', "cmd/a.go pkg/b/b.go"),
        ("tests/a.rs", "use shop::b::Cart;", "src/lib.rs src/b/mod.rs"),
    ],
)
def test_imports(path, text, wanted):
    others = ["src/c.ts", "pkg/c/c.go", "src/c.rs", "other/src/b.rs"]
    assert language_of(path).imported(source(path, text), [*wanted.split(), *others]) == wanted.split()


def test_what_is_protected():
    kept = (
        "Cargo.toml go.mod jest.config.js tsconfig.json spec/cart_spec.rb x/testdata/a.txt test.js mypy.ini ruff.toml"
    )
    assert [path for path in kept.split() if not is_test_or_settings(path)] == []
    assert not any(map(is_test_or_settings, ["src/latest.js", "src/config.ts", "spec.go", "src/contests.rs"]))


def test_what_sets_up_javascripts_tests_is_protected():
    kept = (
        "jest-setup.js vitest-setup.ts src/setup-tests.ts src/setupVitest.ts src/setupTests.js jest.setup.js "
        "jest.preset.js src/testUtils.ts src/cart.tests.ts src/mocks/handlers.ts eslint-suppressions.json"
    )
    assert [path for path in kept.split() if not is_test_or_settings(path)] == []
    assert not any(map(is_test_or_settings, ["src/setup.ts", "src/testimonials.tsx", "src/utils.js", "src/preset.js"]))
