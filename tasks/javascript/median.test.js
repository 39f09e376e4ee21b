const assert = require("node:assert");
const test = require("node:test");
const { median } = require("./median.js");

test("odd length", () => assert.strictEqual(median([3, 1, 2]), 2));
test("even length", () => assert.strictEqual(median([4, 1, 3, 2]), 2.5));
test("several digits", () => assert.strictEqual(median([10, 9, 100]), 10));
