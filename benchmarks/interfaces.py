"""Make one call through `Agent` or MCP, and print its result as JSON. It takes the command's own arguments.

    python benchmarks/interfaces.py agent|mcp VERB [FLAGS] [-- PYTEST_ARGS]

`applications.py` runs this with the Python that has fleet-agent installed.
"""

import argparse
import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any


def through_agent(verb: str, tests: list[str], settings: dict[str, Any]) -> str:
    import fleet_agent

    with fleet_agent.Agent() as agent:
        return str(getattr(agent, verb)(".", tests, **settings).model_dump_json())


async def through_mcp(verb: str, tests: list[str], flags: list[str]) -> str:
    from mcp import ClientSession, StdioServerParameters
    from mcp.client.stdio import stdio_client

    program = str(Path(sys.executable).with_name("fleet-agent"))
    server = StdioServerParameters(command=program, args=["mcp", *flags], env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        answer = await session.call_tool(verb, {"tests": tests})
        return json.dumps(answer.structured_content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("interface", choices=("agent", "mcp"))
    parser.add_argument("verb", choices=("fix", "diagnose", "verify"))
    for flag in ("--sandbox", "--server", "--out", "--time-limit", "--command"):
        parser.add_argument(flag)
    parser.add_argument("--include", action="append")
    arguments = [word for word in sys.argv[1:] if word != "--json"]
    end = arguments.index("--") if "--" in arguments else len(arguments)
    settings = {key: value for key, value in vars(parser.parse_args(arguments[:end])).items() if value}
    interface, verb, tests = settings.pop("interface"), settings.pop("verb"), arguments[end + 1 :]
    if interface == "agent":
        print(through_agent(verb, tests, settings))
    elif "command" in settings:
        parser.error("`fleet-agent mcp` has no --command, so this case cannot run through MCP")
    else:
        print(asyncio.run(through_mcp(verb, tests, arguments[2:end])))


if __name__ == "__main__":
    main()
