"""CONTRIBUTING's recipes, followed as it gives them."""

import re

import fleet_agent
from fleet_agent.core.candidate import Edit
from fleet_agent.models.servers import connect
from fleet_agent.models.servers.openai_style import OpenAIStyle
from fleet_agent.models.servers.server import ServerOptions
from fleet_agent.repairs import queues
from fleet_agent.repairs.repair import Repair
from tests.models.test_servers import HELLO
from tests.support import ROOT, changed_lines


def test_a_generator_is_one_function(repo, monkeypatch):
    names = {"re": re, "Repair": Repair, "Edit": Edit}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.S)[1], names)
    monkeypatch.setattr(queues, "missing_awaits", lambda baseline, tests: names["spellings"](baseline))
    test = "import colours\n\ndef test_it():\n    assert 'a' in colours.DULL\n"
    result = fleet_agent.fix(repo({"colours.py": "DULL = 'grey'\n", "test_it.py": test}), generators="names")
    assert changed_lines(result) == ["-DULL = 'grey'", "+DULL = 'gray'"]


def test_a_server_is_one_class(serve, monkeypatch):
    class Mine(OpenAIStyle):
        kind = "mine"

        def options(self, request):
            return {"flavour": "plum"}

    monkeypatch.setattr(connect, "KINDS", (Mine, *connect.KINDS))
    server = connect.connect(serve(lambda request: request["flavour"]).url, ServerOptions(), print)
    assert (server.kind, server.reply(HELLO, lambda _: None).text) == ("mine", "plum")
