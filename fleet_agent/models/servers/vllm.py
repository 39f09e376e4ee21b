"""vLLM, and SGLang, which takes the same options. Both sample as the model's generation_config.json says."""

from typing import Any

from fleet_agent.models.chat import Request
from fleet_agent.models.servers.connection import Connection
from fleet_agent.models.servers.openai_style import OpenAIStyle, listed_models
from fleet_agent.models.servers.server import Say, Server, ServerOptions


class Vllm(OpenAIStyle):
    kind = "vLLM or SGLang"
    budget_fields = ("thinking_token_budget",)
    continues_after_thoughts = True

    @classmethod
    def recognise(cls, connection: Connection, options: ServerOptions, say: Say) -> Server | None:
        owners = {entry.get("owned_by") for entry in (listed_models(connection) or {}).values()}
        return super().recognise(connection, options, say) if owners & {"vllm", "sglang"} else None

    def options(self, request: Request) -> dict[str, Any]:
        continuing = {"continue_final_message": True, "add_generation_prompt": False} if request.is_continued else {}
        return super().options(request) | continuing
