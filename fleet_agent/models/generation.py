"""The user's settings for how a model generates, and the limit on its thoughts. Every kind of chat shares them."""

from collections.abc import Callable
from dataclasses import dataclass

from fleet_agent.config.task import Task
from fleet_agent.models.chat import Reply, Request, request_tokens
from fleet_agent.models.thinking import answer_of

THINKING_TOKENS = 2048  # 20 to 70 seconds on the models that this is for
TEMPERATURE = 0.6  # for a model that has no setting of its own, or a greedy one


@dataclass(frozen=True)
class Generation:
    temperature: float | None = None  # None is the model's own
    thinking_tokens: int | None = None

    @classmethod
    def of(cls, task: Task) -> "Generation":
        return cls(task.temperature, task.thinking_tokens)

    def budget(self, request: Request) -> int:
        """Return the most tokens of thought in the reply. A quarter of its length is always left for the answer."""
        wanted = THINKING_TOKENS if self.thinking_tokens is None else self.thinking_tokens
        return min(wanted, request.most_tokens * 3 // 4)

    def reply(self, request: Request, context: int, ask: Callable[[Request], Reply]) -> Reply:
        """Ask with these settings. If the reply ends in its thoughts, close them and ask for the answer.

        `ask` must close thoughts that pass the budget, or end the reply there.
        """
        request = self.applied(request, context)
        first = ask(request)
        if not request.may_think or request.is_continued or not first.thinking or first.text.strip() or first.calls:
            return first
        left = max(request.most_tokens - first.reply_tokens, request.most_tokens // 4, 1)
        rest = ask(request.model_copy(update={"thinking": first.thinking, "most_tokens": left}))
        text = answer_of(rest.text)  # it may have begun to think again
        return rest.model_copy(
            update={
                "text": text,
                "tokens": rest.tokens if text == rest.text else (),
                "prompt_tokens": first.prompt_tokens + rest.prompt_tokens,
                "reply_tokens": first.reply_tokens + rest.reply_tokens,
            }
        )

    def applied(self, request: Request, context: int) -> Request:
        """Return the request with the user's settings applied."""
        may_think = bool(request.thinking) if request.is_continued else request.may_think and self.thinking_tokens != 0
        most_tokens = request.most_tokens
        if may_think and self.thinking_tokens:
            most_tokens = max(most_tokens, min(2 * self.thinking_tokens, context - request_tokens(request)))
        temperature = self.temperature if request.temperature is None else request.temperature
        return request.model_copy(
            update={"may_think": may_think, "most_tokens": most_tokens, "temperature": temperature}
        )
