"""Reading data sets, which are recognised by their fields, as small repositories with tests."""

import ast
import base64
import io
import json
import pickle
import re
import textwrap
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NoReturn

from fleet_agent.core.source import parse
from fleet_agent.errors import InputError

Mode = Literal["write", "repair"]
Record = Mapping[str, Any]
_MAX_CASES = 40
_STDIN_TEST = """
import io, sys

def run(text):
    import solution
    sys.stdin, shown, sys.stdout = io.TextIOWrapper(io.BytesIO(text.encode())), sys.stdout, io.StringIO()
    try:
        solution.main()
    except SystemExit:
        pass
    finally:
        printed, sys.stdout = sys.stdout.getvalue(), shown
    return printed.split()
"""
_ANSWER_TEST = r"""
import re

def test_answer():
    numbers = re.findall(r"-?\d+(?:\.\d+)?", open("answer.txt").read().replace(",", ""))
"""


@dataclass(frozen=True)
class Coding:
    name: str
    files: Mapping[str, str]
    task: Mapping[str, Any] = field(default_factory=dict)


Problem = Coding | Path  # a path is a task file


def read_problems(data: Path, mode: Mode) -> list[Problem]:
    if data.is_dir():
        files = sorted(path for path in data.rglob("*") if path.suffix in (".yaml", ".yml"))
        files = [path for path in files if path.parent == data or path.stem == "task"]
        if not files:
            raise InputError(f"{data} has no task files. Name them NAME.yaml or NAME/task.yaml.")
        return list(files)
    problems: list[Problem] = []
    for number, record in enumerate(_records(data), 1):
        reader = next((read for keys, read in _READERS if isinstance(record, dict) and keys <= record.keys()), None)
        if reader is None:
            known = "; ".join(", ".join(sorted(keys)) for keys, _ in _READERS)
            raise InputError(f"{data}: record {number} is from no known data set. Expected these fields: {known}.")
        if mode == "repair" and "buggy_solution" not in record:
            raise InputError(f"{data}: --mode repair needs code to repair, in a `buggy_solution` field.")
        try:
            problems.append(reader(record, mode, number))
        except (
            ValueError,
            KeyError,
            TypeError,
            AttributeError,
            IndexError,
            SyntaxError,
            zlib.error,
            pickle.PickleError,
            EOFError,
        ) as error:
            raise InputError(f"{data}: record {number} is malformed: {error!r}") from error
    if not problems:
        raise InputError(f"{data} contains no problems.")
    return problems


def _records(data: Path) -> list[Any]:
    try:
        text = data.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {data}: {getattr(error, 'strerror', error)}") from error
    is_array = text.lstrip().startswith("[")
    records: list[Any] = []
    for number, part in enumerate([text] if is_array else text.split("\n"), 1):
        try:
            if is_array:
                records = json.loads(part)
            elif part.strip():
                records.append(json.loads(part))
        except json.JSONDecodeError as error:
            raise InputError(f"{data}:{error.lineno if is_array else number}: this is not JSON: {error.msg}") from error
    return records


def _coding(name: Any, code: str, function: str, header: str, checks: list[str], prompt: str = "") -> Coding:
    """Build a problem with one test per check, so that the reward is the share of checks that pass."""
    tests = [f"def test_{n}():\n{textwrap.indent(check, '    ')}\n" for n, check in enumerate(checks)]
    files = {"solution.py": code, "test_solution.py": "\n\n".join([header, *tests])}
    return Coding(
        str(name), files, {"prompt": prompt, "files": [f"solution.py::{function}"], "tests": ["test_solution.py"]}
    )


def _humaneval(record: Record, mode: Mode, number: int) -> Coding:
    function, module = record["entry_point"], ast.parse(record["test"])
    check = next(node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == "check")
    for node in ast.walk(check):
        if isinstance(node, ast.Name) and node.id == check.args.args[0].arg:
            node.id = function
    around = [node for node in module.body if node is not check and not ast.unparse(node).startswith("check(")]
    statements = [node for node in check.body if not ast.unparse(node).startswith(("assert True", "print", "pass"))]
    for node in statements:
        if isinstance(node, ast.Assert):
            node.msg = None  # a message would hide the values that pytest shows
    checks = list(map(ast.unparse, statements))
    if not all(isinstance(node, ast.Assert) for node in statements):
        checks = ["\n".join(checks)]
    header = "\n".join(["from solution import *", f"from solution import {function}", *map(ast.unparse, around)])
    body = record["buggy_solution"] if mode == "repair" else "    raise NotImplementedError\n"
    return _coding(
        record.get("task_id", number), record["prompt"].rstrip() + "\n" + body.lstrip("\n"), function, header, checks
    )


def _mbpp(record: Record, mode: Mode, number: int) -> Coding:
    called = set(re.findall(r"(\w+)\s*\(", record["test_list"][0]))
    function = [n for n in ast.parse(record["code"]).body if isinstance(n, ast.FunctionDef) and n.name in called][-1]
    text = " ".join((record.get("prompt") or record["text"]).split()).replace("\\", "\\\\").replace('"', "'")
    code = f'def {function.name}({ast.unparse(function.args)}):\n    """{text}"""\n    raise NotImplementedError\n'
    imports = [*record.get("test_imports", []), "import math, sys", f"from solution import {function.name}"]
    header = "\n".join([*imports, record.get("test_setup_code", "")])
    return _coding(record.get("task_id", number), code, function.name, header, record["test_list"])


def _livecodebench(record: Record, mode: Mode, number: int) -> Coding:
    cases = (json.loads(record["public_test_cases"]) + _private_cases(record.get("private_test_cases")))[:_MAX_CASES]
    name, prompt = record.get("question_id", number), record["question_content"]
    if cases[0]["testtype"] == "stdin":
        code = 'def main():\n    """Read the input, and print the answer."""\n    raise NotImplementedError\n'
        checks = [f"assert run({case['input']!r}) == {case['output'].split()!r}" for case in cases]
        return _coding(name, code, "main", _STDIN_TEST, checks, prompt)
    method = json.loads(record["metadata"])["func_name"]
    starter = record["starter_code"].rstrip()
    code = f"from typing import List, Optional\n\n\n{starter}\n        raise NotImplementedError\n"
    if parse(code) is None:
        raise ValueError("its starter_code is not Python")
    checks = []
    for case in cases:
        arguments = ", ".join(repr(json.loads(line)) for line in case["input"].strip().split("\n"))
        checks.append(f"assert Solution().{method}({arguments}) == {json.loads(case['output'])!r}")
    return _coding(name, code, f"Solution.{method}", "from solution import Solution", checks, prompt)


class _NoObjects(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"its private tests ask for the object {module}.{name}")


def _private_cases(text: str | None) -> list[Any]:
    if text and not text.lstrip().startswith("["):
        text = _NoObjects(io.BytesIO(zlib.decompressobj().decompress(base64.b64decode(text), 2**30))).load()
    return list(json.loads(text or "[]"))


def _gsm8k(record: Record, mode: Mode, number: int) -> Coding:
    """The reply goes into a text file, and a test that the model never sees reads its last number."""
    answer = float(record["answer"].split("####")[1].replace(",", ""))
    test = f"{_ANSWER_TEST}    assert float(numbers[-1]) == {answer!r}\n"
    prompt = f"{record['question']}\n\nThink step by step, and end with the final number."
    task = {"prompt": prompt, "files": ["answer.txt"], "tests": ["test_answer.py"]}
    return Coding(f"question {number}", {"answer.txt": "", "test_answer.py": test}, task)


_READERS = (
    ({"prompt", "test", "entry_point"}, _humaneval),
    ({"code", "test_list"}, _mbpp),
    ({"question_content", "public_test_cases"}, _livecodebench),
    ({"question", "answer"}, _gsm8k),
)
