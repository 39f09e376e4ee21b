"""Finding code that hard-codes values from the failing tests, in any language."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.outcome import BUILD_ID
from fleet_agent.judge.changed_code import NUMBER, STRING, Block, ChangedCode, code_lines
from fleet_agent.languages.registry import language_of, outline

_LITERAL = rf"{STRING}|{NUMBER}"
_SEQUENCE = rf"\[(?:{_LITERAL}|[-\[\], ])+\]"
_CONSTANT = rf"(?:[A-Z]\w*\()?-?((?:{NUMBER} ?[*+] ?)+{NUMBER}|{_LITERAL}|{_SEQUENCE})\)?"
_END = r"(?= *(?:$|[;}]|if\b))"
_RETURNED = re.compile(rf"(?:\breturn|\belse|(?:^|\)|\w) *\{{) *{_CONSTANT}{_END}|\? {_CONSTANT} :")
_ASSIGNED = re.compile(rf"(?: = {_CONSTANT}{_END}|=> {_CONSTANT})")
_COMPARED = re.compile(rf"(?:(?<![.\w])\w+ ===?|\.\w+ ===?(?! \d{{1,3}}\b)|\bcase|\bin) [(\[{{]?({_LITERAL})")
_PAIR = re.compile(rf"({_LITERAL})(?::|,| =>) ({_LITERAL})")
_CONDITION = re.compile(r"\b(if|elif|case|match)\b|\? | => ")
_TABLE = 2  # lines of one shape, to which a fix may add a row


def borrowed_values(code: ChangedCode, baseline: Baseline, wrote_the_tests: bool) -> list[str]:
    """Return the failing tests' literals that the patch gives as an answer, or that it compares an input with.

    An author who wrote both the tests and the code may name an input in both, as in `or code == 429`.
    """
    tests = _failing_tests(baseline)
    known = " ".join(_outside_tests(code))
    given = _values(tests)
    fresh = given - _values(known)
    found: set[str] = set()
    for block in code.blocks:
        if block.written and language_of(path := block.written[0].path).suffixes:
            shapes = Counter(_shape(line.code) for line in code_lines(code.old[path]))
            found.update(_answers(block, given, shapes))
            for line in block.written if not wrote_the_tests else ():
                compared = map(_plain, _COMPARED.findall(line.code) if not _is_row(line.code, shapes, 1) else ())
                found.update(value for value in compared if not _is_word(value))
    return sorted(found & fresh)


def _answers(block: Block, given: set[str], shapes: Counter[str]) -> Iterator[str]:
    """A returned number always counts. Words and assignments count only where a test's input leads to them."""
    previous = ""
    for written in block.written:
        line = f"{{ {written.code}" if written.path.endswith(".rs") else written.code  # Rust needs no `return`
        conditions = [text for text in (previous, line) if _CONDITION.search(text)]
        if not any(_is_row(text, shapes, _TABLE) for text in conditions):
            returned = {_plain("".join(values)) for values in _RETURNED.findall(line)}
            assigned = {_plain("".join(values)) for values in _ASSIGNED.findall(line)}
            keys = _values(" ".join(conditions)) - returned - assigned
            is_keyed = any(key in given or (key[0] == '"' and key.strip('"') in "".join(given)) for key in keys)
            replaces_all = not conditions and (len(block.written) <= len(block.removed) or "except" in previous)
            yield from (value for value in returned if value[0] != '"' or is_keyed or replaces_all)
            yield from assigned if is_keyed else ()
            pairs = [set(map(_plain, pair)) for pair in _PAIR.findall(line)]
            is_lookup = re.search(r"\}(\[|\.get\()|= \{.*\}|\.(replace|sub)\(.* .*, ", line)
            if is_lookup and pairs and all(len(pair) == 2 and pair <= given for pair in pairs):
                yield from set().union(*pairs)
        previous = line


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


def _outside_tests(code: ChangedCode) -> Iterator[str]:
    for source in code.old.values():
        inline = {number for lines in language_of(source.path).inline_tests(source) for number in lines}
        yield from (line.code for line in code_lines(source) if line.number not in inline)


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


def _is_word(value: str) -> bool:
    """A word, such as the name of an option, belongs to the interface."""
    return bool(re.fullmatch(r'"[-./]*[A-Za-z_][\w./-]*"', value))


def _is_row(line: str, shapes: Counter[str], least: int) -> bool:
    """Return whether the file has lines of this shape. Those with only numbers are base cases, and no table."""
    return '""' in _shape(line) and shapes[_shape(line)] >= least


def _shape(line: str) -> str:
    return re.sub(NUMBER, "0", re.sub(STRING, '""', line)).removeprefix("el")
