"""The strategies by name."""

from functools import partial

from fleet_agent.repairs.small_model.fleet import Fleet
from fleet_agent.repairs.small_model.paper import Paper
from fleet_agent.repairs.small_model.proposal import Strategy
from fleet_agent.repairs.small_model.sampling import Sampling

STRATEGIES: dict[str, Strategy] = {
    "fleet": Fleet,
    "fleet-logits": partial(Fleet, likeness="logits"),
    "fleet-prefixes": partial(Fleet, likeness="prefix"),
    "paper": Paper,
    "sampling": Sampling,
}
