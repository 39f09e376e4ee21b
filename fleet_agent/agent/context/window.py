"""Keeping a conversation within the model's context."""

from collections.abc import Sequence

from fleet_agent.models.chat import Message, conversation_tokens

_DROPPED = "\n[The rest was dropped to save room. Ask again if you need it.]"
_KEPT_START = 200  # characters
_TARGET = 0.7  # of the limit. Each cut costs the server's cache, so it is better to cut seldom and deeply


def fitted(messages: tuple[Message, ...], tokens: int) -> tuple[Message, ...]:
    """Return the messages within this many tokens, if that can be done without touching the first.

    Old output and thoughts go first, then the oldest turns, and last the middle of the newest messages.
    """
    if conversation_tokens(messages) <= tokens or len(messages) == 1:
        return messages
    newest = max((n for n, message in enumerate(messages) if message.role == "assistant"), default=1)
    first, old, new = messages[0], list(messages[1:newest]), list(messages[newest:])

    def size() -> int:
        return conversation_tokens([first, *old, *new])

    for index, message in enumerate(old):
        if size() > _TARGET * tokens:
            old[index] = _without_output(message)
    while old and size() > tokens:
        old = old[_second_reply(old) :]
    if size() > tokens:
        new[0] = new[0].model_copy(update={"thinking": ""})
    while size() > tokens:
        index = max(range(len(new)), key=lambda n: len(new[n].content))
        if len(new[index].content) <= 2 * _KEPT_START:
            break
        new[index] = _without_middle(new[index])
    return (first, *old, *new)


def _without_output(message: Message) -> Message:
    if message.role == "assistant":
        return message.model_copy(update={"thinking": ""})
    if len(message.content) <= _KEPT_START + len(_DROPPED):
        return message
    return message.model_copy(update={"content": message.content[:_KEPT_START] + _DROPPED})


def _second_reply(messages: Sequence[Message]) -> int:
    """Return where the second turn starts, so that a call is never parted from its result."""
    return next((n for n, message in enumerate(messages) if n and message.role == "assistant"), len(messages))


def _without_middle(message: Message) -> Message:
    text = message.content
    part = len(text) // 3
    return message.model_copy(update={"content": f"{text[:part]}\n[cut to save room]\n{text[-part:]}"})
