"""The tools that are declared, and the function that performs each kind of action."""

from collections.abc import Callable, Mapping
from typing import Any

from fleet_agent.agent import actions
from fleet_agent.agent.tools.edit import DELETE, EDIT, WRITE
from fleet_agent.agent.tools.list_files import LIST, list_files
from fleet_agent.agent.tools.read import READ, read
from fleet_agent.agent.tools.run import RUN, run
from fleet_agent.agent.tools.search import SEARCH, search
from fleet_agent.agent.tools.session import Session
from fleet_agent.agent.tools.stop import STOP

LOOKUPS = (LIST, READ, SEARCH, RUN)
TOOLS = (*LOOKUPS, EDIT, WRITE, DELETE, STOP)
PERFORMERS: Mapping[type, Callable[[Any, Session], str]] = {
    actions.ListFiles: list_files,
    actions.Read: read,
    actions.Search: search,
    actions.Run: run,
    actions.Stop: lambda action, session: "Noted.",
    actions.Malformed: lambda action, session: action.reason,
}
