"""The `init` command."""

import json
import shlex
from pathlib import Path

import click

from fleet_agent.cli.terminal import write
from fleet_agent.config.task_file import schema
from fleet_agent.errors import InputError

_STARTER = """\
# Run this with a model server: fleet-agent solve {name} --server http://localhost:11434
# Without --server, a built-in model is used.

# What is wrong, or what to write. With tests, it may be left out.
prompt: Make the failing tests pass.

# pytest's arguments: files, folders, test ids, options. An empty list runs the whole suite.
# With neither `tests` nor `command`, a model ranks the patches, and the result is `unverified`.
tests: []

# What may change: a file, which may be new, or file::function. Default: found from the tests.
# files: [src/text.py::slugify]

# command: npm test            # any other runner, or a linter, instead of `tests`
# holdout: [tests/test_edge.py]  # hidden from the model, and must also pass
# context: [docs/spec.md]      # shown to the model, and never changed
# repo: .                      # relative to this file
# model: auto                  # or a Hugging Face name, or a folder
# attempts: 32
# time_limit: 3600             # seconds
# sandbox:
#   kind: auto                 # docker if it is running, otherwise local
#   timeout: 30                # seconds for a test
#   memory: 2g
#   env: [DATABASE_URL]        # variables for the tests
#   include: [data/*.csv]      # git-ignored files that they need
"""


@click.command()
@click.argument("path", default="task.yaml", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--schema", "as_schema", is_flag=True, help="Print the task file's JSON Schema instead.")
def init(path: Path, as_schema: bool) -> None:
    """Write a task file to start from."""
    if as_schema:
        write(json.dumps(schema(), indent=2))
        return
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(_STARTER.format(name=ascii(path.name)[1:-1]))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Name another file.") from error
    write(f"Wrote {path}. Edit it, check your model server, and run the task:")
    write("  fleet-agent doctor --server http://localhost:11434")
    write(f"  fleet-agent solve {shlex.quote(str(path))} --server http://localhost:11434")
