"""A disk cache of a model's replies, so that strategies share them and a benchmark can be replayed."""

import hashlib
from pathlib import Path

from fleet_agent.errors import EnvironmentFault
from fleet_agent.models.chat import Chat, Reply, Request, Steering, Watcher
from fleet_agent.models.generation import Generation

_FORMAT = 1


class ReplayedChat:
    """A `Chat` that asks the model only on a cache miss. A cached reply's tokens still count as written."""

    def __init__(self, chat: Chat, folder: Path, hides_tokens: bool = False) -> None:
        """With `hides_tokens`, it acts like a server that gives no log-probabilities."""
        self._chat, self._hides_tokens = chat, hides_tokens
        self.generation = chat.generation
        name = chat.name if chat.generation == Generation() else f"{chat.name} {chat.generation}"
        self._folder = folder / f"replies-{_FORMAT}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
        self.name, self.context, self.billions, self.parallel = chat.name, chat.context, chat.billions, chat.parallel
        self.steering: Steering = "none" if hides_tokens else chat.steering
        self.supports_tools = chat.supports_tools

    def enqueue(self, request: Request, watch: Watcher) -> bool:
        return not (self._folder / f"{request.key}.json").exists() and self._chat.enqueue(request, watch)

    def reply(self, request: Request, watch: Watcher) -> Reply:
        path = self._folder / f"{request.key}.json"
        try:
            reply = Reply.model_validate_json(path.read_bytes())
        except (OSError, ValueError):  # missing, or incomplete after a kill
            reply = self._chat.reply(request, watch)
            self._store(reply, path)
        else:
            watch(reply.reply_tokens)
        return reply.model_copy(update={"tokens": (), "call_tokens": ()}) if self._hides_tokens else reply

    def stop(self) -> None:
        self._chat.stop()

    def _store(self, reply: Reply, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(reply.model_dump_json(exclude_defaults=True), encoding="utf-8")
        except OSError as error:
            raise EnvironmentFault(f"Cannot write to {path}: {error.strerror}. Choose another --out.") from error
