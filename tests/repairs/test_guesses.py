"""The search by trial and error, apart from its generators."""

from types import SimpleNamespace
from unittest.mock import Mock

from fleet_agent.core.baseline import Baseline
from fleet_agent.repairs.guesses import Guesses
from fleet_agent.repairs.queues import ModelQueue


def test_the_models_requests_are_cancelled_when_the_last_doubtful_patch_ends_the_search():
    queue = ModelQueue(Mock(), close=Mock())
    guesses = Guesses([queue], Baseline({}), Mock(), Mock(), print)
    guesses.reject(SimpleNamespace(doubts=("Few tests cover the patch.",)), [], is_refused=False)
    guesses.close()
    queue.close.assert_called_once()
