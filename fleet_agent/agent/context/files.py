"""The files as one conversation sees them."""

from dataclasses import dataclass

from fleet_agent.agent.context.visible import Visible
from fleet_agent.agent.edits.draft import Texts
from fleet_agent.core.baseline import source_of
from fleet_agent.core.source import Source


@dataclass(frozen=True)
class Files:
    """The visible files, with the model's edits laid over them."""

    visible: Visible
    texts: Texts

    @property
    def paths(self) -> list[str]:
        """The product's code first, and otherwise in order."""
        visible = self.visible
        paths = dict.fromkeys([*self.texts, *visible.code, *visible.paths])
        return [path for path in paths if self.texts.get(path, "") is not None]

    def content(self, path: str) -> bytes:
        """Read a file for a search. Held-out tests are not blanked, so never show this."""
        return self.source(path).content if path in self.texts else self.visible.content(path)

    def source(self, path: str) -> Source:
        if path in self.texts:
            return self.visible.blanked(source_of(path, (self.texts[path] or "").encode(errors="replace")))
        return self.visible.source(path)
