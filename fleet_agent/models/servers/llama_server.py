"""llama.cpp's server."""

from typing import Any

from fleet_agent.models.chat import Reply, Request, Watcher
from fleet_agent.models.servers.connection import Connection, Refusal
from fleet_agent.models.servers.openai_style import OpenAIStyle, listed_models
from fleet_agent.models.servers.server import TOP, Say, Server, ServerOptions, choose_model

_DEFAULT_SLOTS = 4  # which share one pool of context. With `--parallel N`, each slot has its own


class LlamaServer(OpenAIStyle):
    kind = "llama-server"
    budget_fields = ("reasoning_budget_tokens", "thinking_budget_tokens")  # in later builds and in earlier ones
    continues_after_thoughts = True
    # Some builds continue a reply only if thinking is switched off, and older ones only if it is not mentioned.
    _may_think_when_continuing: bool | None = None

    @classmethod
    def recognise(cls, connection: Connection, options: ServerOptions, say: Say) -> Server | None:
        properties = connection.ask("/props") or {}
        if "default_generation_settings" not in properties:
            return None
        models = listed_models(connection) or {}
        name = choose_model(connection, options.model, list(models))
        if properties.get("role") == "router":  # it serves several models, each with its own settings
            properties = connection.ask("/props", query={"model": name}) or {}
        settings, slots = properties.get("default_generation_settings", {}), properties.get("total_slots") or 1
        server = cls(connection, options, say, name, settings.get("n_ctx"))
        server.parallel = options.parallel or min(cls.default_parallel, slots)
        server.supports_tools = properties.get("chat_template_caps", {}).get("supports_tools", True)
        server.is_greedy = settings.get("params", {}).get("temperature") == 0
        if slots == _DEFAULT_SLOTS and server.limit:
            server.pool = server.limit  # an overflow would abort every slot's reply
        if size := (models.get(name, {}).get("meta") or {}).get("n_params"):
            server.billions = size / 1e9
        return server

    def send(self, request: Request, watch: Watcher) -> Reply:
        try:
            return super().send(request, watch)
        except Refusal as refusal:
            if self._may_think_when_continuing is not None or "enable_thinking" not in str(refusal):
                raise
            self._may_think_when_continuing = not request.may_think
            if request.thinking:  # such a build also ignores the thoughts of a continued reply, unless they are text
                self.thought_tag = self.thought_tag or "think"
            return super().send(request, watch)

    def options(self, request: Request) -> dict[str, Any]:
        """Return its own fields. It refuses `logprobs` with tools, and is silent at first without `return_progress`."""
        if request.is_continued and self._may_think_when_continuing is not None:
            request = request.model_copy(update={"may_think": self._may_think_when_continuing})
        fields = {key: value for key, value in super().options(request).items() if "logprobs" not in key}
        return fields | {"n_probs": TOP, "cache_prompt": True, "return_progress": True}
