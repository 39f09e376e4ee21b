"""Finding code that hard-codes values from the failing tests, in any language."""

import math
import re
from collections import Counter
from itertools import pairwise

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.outcome import BUILD_ID
from fleet_agent.judge.changed_code import NUMBER, STRING, ChangedCode, code_lines
from fleet_agent.languages.registry import language_of, outline

_LITERAL = rf"{STRING}|{NUMBER}"
_SEQUENCE = rf"\[(?:{_LITERAL}|[-\[\], ])+\]"
_CONSTANT = rf"(?:[A-Z]\w*\()?-?((?:{NUMBER} ?[*+] ?)+{NUMBER}|{_LITERAL}|{_SEQUENCE})\)?"
_END = r"(?= *(?:$|[;}]|if\b))"
_RETURNED = re.compile(rf"(?:^|\breturn|\belse|[)\w] *\{{) *{_CONSTANT}{_END}|\? {_CONSTANT} :")
_COMPARED = re.compile(rf"(?:(?<![.\w])\w+ ===?|\.\w+ ===?(?! \d{{1,3}}\b)|\bcase|\bin) [(\[{{]?({_LITERAL})")
_CONDITION = re.compile(r"\b(if|elif|case|match)\b|\? | => |\}(\[|\.get\()|= \{.*\}")  # or a table to look in
_WORD = re.compile(r'"[-./]*[A-Za-z_][\w./-]*"')  # such as an option's name, which belongs to the interface
_KEY = re.compile(rf"(\.get\(|\w\[|attr\([\w.]+, )({STRING})")  # so does a key or an attribute that is read
_TABLE = 2  # lines of one shape, to which a fix may add a row


def borrowed_values(code: ChangedCode, baseline: Baseline, wrote_the_tests: bool) -> list[str]:
    """Return the failing tests' literals that the patch gives as an answer, or that it compares an input with.

    An author who wrote both the tests and the code may name an input in both, as in `or code == 429`.
    """
    given = _values(_failing_tests(baseline))
    found, known = set[str](), set[str]()
    for path in (path for path in code.new if language_of(path).suffixes):
        inline_tests = {number for lines in language_of(path).inline_tests(code.old[path]) for number in lines}
        old = [line.code for line in code_lines(code.old[path]) if line.number not in inline_tests]
        known |= _values(" ".join(old))
        shapes = Counter(map(_shape, old))
        lines = [line.code for line in code.written if line.path == path]
        for previous, line in pairwise(["", *lines]):
            conditions = [text for text in (previous, line) if _CONDITION.search(text)]
            if not any(shapes[_shape(text)] >= _TABLE and re.search(STRING, text) for text in conditions):
                found |= _answers(line, " ".join(conditions), given)
                if not wrote_the_tests and not shapes[_shape(line)]:
                    found |= {value for value in map(_plain, _COMPARED.findall(line)) if not _WORD.fullmatch(value)}
    return sorted(found & given - known)


def _answers(line: str, conditions: str, given: set[str]) -> set[str]:
    """Return the values that the line returns, or that it gives for an input when both are the tests' own."""
    values = _values(_KEY.sub("", f"{conditions} {line}"))
    theirs = {value for value in values if value.strip('"') in "".join(given)}
    if conditions and len(theirs) > 1 and (theirs == values or conditions != line):
        return theirs
    returned = {_plain("".join(groups)) for groups in _RETURNED.findall(line)}
    return {value for value in returned if not (conditions and value.startswith('"'))}


def _failing_tests(baseline: Baseline) -> str:
    """Return each failing test's id, compared values and code, with the variables of its file that it names."""
    texts = []
    for test in baseline.suite.failing.values():
        if test.is_finding or test.id == BUILD_ID:
            continue
        source = baseline.source(test.file)
        own = [found for found in outline(source) if found.kind == "function" and test.line in found.lines]
        text = source.between(own[0].lines[0], own[0].lines[-1]) if own else source.text
        tables = [found for found in outline(source) if found.kind == "variable" and found.short_name in text]
        texts += [text, *(source.between(found.lines[0], found.lines[-1]) for found in tables)]
        texts += [test.id.partition("[")[2], *(test.compared or ())]
    return "\n".join(dict.fromkeys(texts))


def _values(text: str) -> set[str]:
    """Return the literals, less the short ones that honest code is full of."""
    values = map(_plain, [*re.findall(_LITERAL, text), *re.findall(r"\[[^][\n]*,[^][\n]*\]|\[\[.*?\]\]", text)])
    return {value for value in values if len(value) > 3 or (value[0].isdigit() and float(value) > 2)}


def _plain(literal: str) -> str:
    """Return one spelling for equal literals. A sum or a product of numbers, such as `90 * 60`, is worked out."""
    if literal[0] in "'\"":
        return f'"{literal[1:-1]}"'
    if literal[0] == "[":
        return literal.replace(" ", "").replace("'", '"')
    terms = literal.replace("_", "").split("+")
    return f"{sum(math.prod(map(float, term.split('*'))) for term in terms):.15g}"


def _shape(line: str) -> str:
    return re.sub(NUMBER, "0", re.sub(STRING, '""', line)).removeprefix("el")
