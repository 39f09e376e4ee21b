"""What the model has said in a run, for its result."""

from dataclasses import dataclass, field

from fleet_agent.agent.edits.protected import LeftOut
from fleet_agent.agent.state import State
from fleet_agent.agent.tools.stop import blames_the_test
from fleet_agent.core.conclusion import Conclusion

_LONGEST = 2000  # characters of an explanation


@dataclass
class Notes:
    authors: dict[str, State] = field(default_factory=dict)  # the state that made each candidate, by its key
    latest: State | None = None
    stop_reason: str = ""

    def on_patch(self, conclusion: Conclusion) -> tuple[str, list[LeftOut]]:
        """Return the model's explanation, and those of its edits that the patch lacks."""
        keys = conclusion.kept or [finalist.key for finalist in conclusion.finalists[:1]]
        states = [self.authors[key] for key in keys if key in self.authors]
        words = [state.explanation for state in states]
        if conclusion.status != "solved":
            if blames_the_test(self.stop_reason):  # it may have said so with its edit too
                words = [line for text in words for line in text.split("\n") if not blames_the_test(line)]
            words.append(self.stop_reason or (self.latest.explanation if self.latest and not keys else ""))
        if not keys and self.latest:
            states = [self.latest]
        left_out = dict.fromkeys(edit for state in states for edit in state.left_out)
        return "\n".join(filter(None, words))[:_LONGEST], list(left_out)
