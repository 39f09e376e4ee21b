"""What `doctor` asks a server. Each probe returns whether a feature works, and how or why not. No code is sent."""

from fleet_agent.models.asker import continues
from fleet_agent.models.chat import Message, Reply, Request, Tool
from fleet_agent.models.servers.server import Server, persist

_PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
_READ = Tool(name="read", description="Read a file.", parameters=_PATH)
_TOKENS, _THINKING_TOKENS = 128, 48
_BY_SEED = "so attempts differ only by their seed"


def tools(server: Server) -> tuple[bool, str]:
    request = Request(
        messages=_asking("Read the file notes.txt."), most_tokens=_TOKENS, tools=(_READ,), may_think=False
    )
    if not server.supports_tools:
        return False, "the model's template has no place for them, so edits and look-ups are plain text"
    reply = server.reply(request, lambda _: None)
    if "tool" in server.refusals:
        return False, f"they are described in the prompt, since the server {server.refusals['tool']}"
    if reply.calls:
        return True, "the model called one"
    if _READ.name in reply.text and "notes.txt" in reply.text and ("{" in reply.text or "<" in reply.text):
        return True, "the model called one, which the server left in the text"
    return False, "the model did not call one when asked to. Edits and look-ups in plain text still work"


def thinking(server: Server) -> tuple[bool, str]:
    if server.generation.thinking_tokens == 0:
        return True, "off, by --thinking-tokens 0"
    request = Request(messages=_asking("What is 17 times 23?"), most_tokens=_THINKING_TOKENS)
    reply = persist(
        server.connection, lambda: server.ask(request, lambda _: None), lambda _: None
    )  # only up to the limit
    if not reply.thinking:
        return True, "the model answers without thinking"
    if "budget" in server.refusals:
        return True, f"we close a thought at its limit, since the server {server.refusals['budget']}"
    closer = "the server closes" if reply.text.strip() else "we close"
    return True, f"{closer} a thought at its limit"


def forks(server: Server) -> tuple[bool, str]:
    replies: list[Reply] = []

    def ask(request: Request) -> Reply:
        replies.append(server.reply(request, lambda _: None))
        return replies[-1]

    can_continue = continues(ask)
    if not any(reply.tokens for reply in replies):
        return False, f"the server gives no log-probabilities, {_BY_SEED}"
    if not can_continue:
        return False, f"the server does not continue a reply from a given start, {_BY_SEED}"
    return True, "the server gives log-probabilities and continues a reply"


def _asking(question: str) -> tuple[Message, ...]:
    return (Message(role="user", content=question),)
