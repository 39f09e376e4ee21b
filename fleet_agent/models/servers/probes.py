"""`doctor`'s probes of a server. Each returns whether a feature works, and how or why not. No code is sent."""

from fleet_agent.models.asker import continues
from fleet_agent.models.chat import Message, Reply, Request, Tool
from fleet_agent.models.servers.server import Server, retry

_PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
_READ = Tool(name="read", description="Read a file.", parameters=_PATH)
_TOKENS, _THINKING_TOKENS = 128, 48
_BETWEEN_TURNS = "so conversations fork only between turns"


def tools(server: Server) -> tuple[bool, str]:
    if not server.supports_tools:
        return False, "the chat template has no tool calls, so the model uses plain text"
    reply = _ask_for_a_call(server)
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
    # `ask` stops at the limit, where `reply` would go on to request the answer.
    reply = retry(server.connection, lambda: server.ask(request, lambda _: None), say=lambda _: None)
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
        return False, f"the server gives no log-probabilities, {_BETWEEN_TURNS}"
    if not can_continue:
        return False, f"the server does not continue a reply from a given start, {_BETWEEN_TURNS}"
    works = "the server gives log-probabilities and continues a reply"
    called = _ask_for_a_call(server) if server.supports_tools else None
    if called and called.calls and called.calls[0].name not in "".join(token.text for token in called.call_tokens):
        return True, f"{works}. It hides the tokens of a tool call, so edits in calls fork between turns"
    return True, works


def _ask_for_a_call(server: Server) -> Reply:
    messages = _asking("Read the file notes.txt.")
    return server.reply(
        Request(messages=messages, most_tokens=_TOKENS, tools=(_READ,), may_think=False), lambda _: None
    )


def _asking(question: str) -> tuple[Message, ...]:
    return (Message(role="user", content=question),)
