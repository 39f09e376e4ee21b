"""Comments and attributes that turn off a linter's rules, such as `# noqa: E741`."""

import re


def by_rule(directive: str, rules: str | None) -> list[str]:
    """Return a description for each rule that is disabled, or the directive alone if it disables all.

    ("`# noqa`", "E741 F821") gives "`# noqa` for E741" and "`# noqa` for F821".
    """
    parts = (re.findall(r"\b[A-Z]+\d+\b", part) or part.split()[:1] for part in (rules or "").split(","))
    return [f"{directive} for {rule}" for part in parts for rule in part] or [directive]


def directive_of(name: str) -> str:
    return name.partition(" for ")[0]
