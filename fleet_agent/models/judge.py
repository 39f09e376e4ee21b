"""A model behind a server as the judge of a task without tests."""

from collections.abc import Callable, Sequence

from fleet_agent.models.chat import ContextExceeded, Message, Reply, Request

QUESTION = "Is this code correct? Answer Yes or No."
_MAX_TOKENS = 512  # room for a model that cannot be kept from thinking
_UNSEEN = -10.0  # the log-probability of a word that is not among the likeliest


class ChatJudge:
    """Scores the log-odds of Yes against No. Where the server gives no probabilities, that is 1, -1 or 0."""

    def __init__(self, name: str, ask: Callable[[Request], Reply]) -> None:
        self.name, self._ask = f"{name} itself", ask

    def scores(self, request: str, answers: Sequence[str]) -> list[float]:
        return [self._score(f"{request}\n\n{answer}\n\n{QUESTION}") for answer in answers]

    def _score(self, question: str) -> float:
        messages = (Message(role="user", content=question),)
        try:
            reply = self._ask(Request(messages=messages, most_tokens=_MAX_TOKENS, temperature=0.0, may_think=False))
        except ContextExceeded:
            return 0.0
        word = reply.text.strip(" \n*").lower()
        verdict = word.startswith("yes") - word.startswith("no")
        for token in reply.tokens[:3]:
            if token.text.strip().lower() in ("yes", "no"):
                top = {text.strip().lower(): logprob for text, logprob in reversed(token.top)}
                return top.get("yes", _UNSEEN) - top.get("no", _UNSEEN)
        return float(verdict)
