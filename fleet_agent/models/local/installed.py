"""Whether the libraries for a model in this process are installed. The light install leaves them out."""

from importlib.util import find_spec

from fleet_agent.errors import EnvironmentFault


def check_installed() -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise EnvironmentFault(
            "This install of fleet-agent has no built-in model, since it lacks torch or transformers.\n"
            "Name a model server with --server URL, or add them: run `pip install .` in the clone.\n"
            "For simple bugs, `fix --generators names,history,templates` needs no model."
        )
