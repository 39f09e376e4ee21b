"""The strategies by name."""

from functools import partial

from fleet_agent.strategies.fleet import Fleet
from fleet_agent.strategies.paper import Paper
from fleet_agent.strategies.proposal import Strategy
from fleet_agent.strategies.sampling import Sampling

STRATEGIES: dict[str, Strategy] = {
    "fleet": Fleet,
    "fleet-logits": partial(Fleet, likeness="logits"),
    "paper": Paper,
    "sampling": Sampling,
}
