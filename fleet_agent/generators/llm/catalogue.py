"""The strategies by name."""

from functools import partial

from fleet_agent.generators.llm.fleet import Fleet
from fleet_agent.generators.llm.paper import Paper
from fleet_agent.generators.llm.proposal import Strategy
from fleet_agent.generators.llm.sampling import Sampling

STRATEGIES: dict[str, Strategy] = {
    "fleet": Fleet,
    "fleet-logits": partial(Fleet, likeness="logits"),
    "fleet-prefixes": partial(Fleet, likeness="prefix"),
    "paper": Paper,
    "sampling": Sampling,
}
