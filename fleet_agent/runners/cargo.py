"""`cargo test`. Stable Rust has no machine-readable report, so its text output is parsed."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from fleet_agent.core.outcome import Location, Outcome
from fleet_agent.runners.findings import ARROW_FORMAT, failed_build, parse_findings
from fleet_agent.runners.output import Files, Output
from fleet_agent.runners.runner import Runner, json_lines

_TARGET = re.compile(r"^ +(?:Running (unittests)?.*/([\w-]+-[0-9a-f]{16})\)?|Doc-tests (\S+))$", re.M)
# Output from a test or its subprocess can appear before the name, or between the name and the result.
_STARTED = re.compile(r"test ([\w:#]+|\S+ - [^\n]*?\(line \d+\))(?: - should panic| - compile(?: fail)?)? \.\.\. (\w*)")
_FAILED = re.compile(r"^failures:\n((?: {4}.+\n)+)\ntest result: ", re.M)
_ABORTED = re.compile(r"^thread '([\w:]+)'.* has overflowed its stack", re.M)
_DOC_TEST = re.compile(r"(\S+) - (.*?) ?\(line (\d+)\)")
_NOISE = re.compile(r"^(stack backtrace:| +\d+: \S.*| +at \S+|note: .*RUST_BACKTRACE.*)\n|(?<=') \(\d+\)", re.M)
_TEST_WRAPPER = re.compile(r"^.*\{\{closure\}\}\n.*\n(?=.*FnOnce::call_once)", re.M)  # the frame that calls a test
_ATTRIBUTES = r"#\[.*test.*\](?:[ \t]*\n(?:[ \t]*(?:#.*)?\n)*)?"  # from `#[test]` to the line of its function
_ASSERTION = re.compile(r"^assertion|did not panic|panic did not contain", re.M)
_NO_CRATE = re.compile(r"offline mode|--offline was specified|requires rustc [\d.]+")
_OUTCOMES = {"ok": "passed", "ignored": "skipped", "FAILED": "failed"}


class CargoTest(Runner):
    program = r"cargo( \+\S+)? test"
    suffixes, manifest = (".rs",), "Cargo.toml"
    compiles = True

    def detect(self, files: Files, arguments: Sequence[str] = ()) -> str | None:
        if "Cargo.toml" not in files:
            return None
        names_a_package = any(argument.startswith(("-p", "--package")) for argument in arguments)
        scope = ["--workspace"] if is_workspace(files["Cargo.toml"]) and not names_a_package else []
        return shlex.join(["cargo", "test", *scope, *arguments])

    def new_test_path(self, files: Files, beside: PurePosixPath, name: str) -> PurePosixPath:
        """Return a path among the crate's integration tests, the only place where Cargo finds a new file."""
        crate = next((folder for folder in beside.parents if str(folder / self.manifest) in files), PurePosixPath())
        return crate / "tests" / f"{name}.rs"

    def arguments_for(self, tests: Sequence[str]) -> list[str]:
        return [f"--test={PurePosixPath(path).stem}" for path in tests]

    def script(self, command: str) -> str:
        """Ask for a full report, and drop the options that would hide the tests' names or mix their output."""
        command = re.sub(r" (-q|--quiet|--no-?capture|--no-fail-fast|--message-format[= ]\S+)(?!\S)", "", command)
        options = "--no-fail-fast --message-format=json-render-diagnostics"  # which names each test program's crate
        return f"export RUST_BACKTRACE=1\n{self.with_options(command, options)}"

    def read(self, output: Output) -> Iterator[Outcome]:
        build_output, *parts = _TARGET.split(output.text)
        if output.code and (errors := parse_findings(output, [ARROW_FORMAT], re.sub(r"(?m)^\{.*\n", "", build_output))):
            yield failed_build(errors, output)
        crates = {
            posixpath.basename(event["executable"]): posixpath.dirname(event["manifest_path"]) or "."
            for event in json_lines(build_output)
            if event.get("executable")
        }
        for is_unit, executable, doc_crate, text in zip(*(parts[n::4] for n in range(4)), strict=True):
            crate = crates.get(executable, output.folder)
            program = doc_crate or executable.rpartition("-")[0]
            if executable and not is_unit:  # two crates may each have a tests/api.rs
                program = posixpath.normpath(f"{crate}/{program}")
            yield from _outcomes(replace(output, folder=crate), program, text)

    def lacks(self, output: Output) -> str:
        found = _NO_CRATE.search(output.text)
        return f"a crate or a toolchain ({found[0]}). Run `cargo fetch`" if found else ""


def is_workspace(manifest: bytes) -> bool:
    return bool(re.search(rb"(?m)^\[workspace[.\]]", manifest))


def _outcomes(output: Output, program: str, text: str) -> Iterator[Outcome]:
    """Parse the output of one test binary. Since edition 2024, doc tests print two runs."""
    results: dict[str, str] = {}
    for run in re.split(r"(?m)(?<=\n\n)running \d+ tests?$", text):
        results |= _results(run)
    names = _doc_test_names(list(results))
    for name, result in results.items():
        test_id = f"{program}::{names.get(name, name)}"
        if result == "failed":
            printed = text.partition(f"\n---- {name} stdout ----\n")[2]
            yield _failure(output, test_id, name, re.split(r"\n---- .* stdout ----\n|\nfailures:\n", printed)[0])
        else:
            yield output.outcome(test_id, result)
    for found in _ABORTED.finditer(text):
        yield _failure(output, f"{program}::{found[1]}", found[1], found[0])


def _results(run: str) -> dict[str, str]:
    """Return each test's result. Failures are listed at the end of a run, so any other garbled line is a pass."""
    words = dict(_STARTED.findall(run.partition("\nfailures:\n")[0]))
    if "\ntest result: " not in run:
        return {name: _OUTCOMES[word] for name, word in words.items() if word in _OUTCOMES}
    failed = [line.strip() for names in _FAILED.findall(run)[-1:] for line in names.splitlines()]
    results = {name: "skipped" if word == "ignored" else "passed" for name, word in words.items()}
    return results | dict.fromkeys(failed, "failed")


def _doc_test_names(names: list[str]) -> dict[str, str]:
    """Return stable names for doc tests. rustdoc names them by line number, so they are numbered instead."""
    found = sorted(filter(None, map(_DOC_TEST.fullmatch, names)), key=lambda match: int(match[3]))
    items = [f"{match[1]} {match[2]}".strip() for match in found]
    return {match[0]: f"{items[n]} (example {items[: n + 1].count(items[n])})" for n, match in enumerate(found)}


def _failure(output: Output, test_id: str, name: str, printed: str) -> Outcome:
    frames = output.trace(_TEST_WRAPPER.sub("", printed))
    file, line = _test_location(output, name, frames)
    is_check = _ASSERTION.search(printed) or "panicked" not in printed
    return output.outcome(
        test_id,
        "failed",
        file,
        _NOISE.sub("", printed),
        line=line,
        error="AssertionError" if is_check else "panic",
        frames=[(file, line)] if " (line " in name else frames,  # a doc test's line numbers are unreliable
    )


def _test_location(output: Output, name: str, frames: tuple[Location, ...]) -> Location:
    """Return where the test is defined. For a test generated by a macro, use its outermost frame."""
    if example := _DOC_TEST.fullmatch(name):
        return output.path(example[1]), int(example[3])
    *modules, function = name.split("::")
    paths = [path for path in output.files if path.endswith(".rs") and function.encode() in output.files[path]]
    paths.sort(key=lambda path: -sum(f"/{module}" in path for module in modules))
    paths.sort(key=lambda path: (path not in dict(frames), not path.startswith(f"{output.folder}/")))
    locations = ((path, output.line_of(path, rf"{_ATTRIBUTES}.*\bfn {re.escape(function)}\b")) for path in paths)
    return next((location for location in (*locations, *frames) if location[1]), ("", 0))
