"""Filling in the templates in `prompts/`."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleet_agent.agent.context.excerpts import fenced
from fleet_agent.runs.messages import first_few

if TYPE_CHECKING:
    from jinja2 import Environment


def render(name: str, **values: Any) -> str:
    return _templates().get_template(f"{name}.j2").render(**values).strip()


def listed(names: Sequence[str], most: int = 8) -> str:
    """Join the first few names, and say how many were left out."""
    return first_few([name[:200] for name in names], most)


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, FileSystemLoader

    loader = FileSystemLoader(Path(__file__).with_name("prompts"))
    templates = Environment(loader=loader, trim_blocks=True, lstrip_blocks=True)
    templates.filters.update(fenced=fenced, listed=listed)
    return templates
