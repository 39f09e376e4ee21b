"""What an evaluator says about a candidate."""

from pydantic import BaseModel

from fleet_agent.core.outcome import Location


class Evaluation(BaseModel, frozen=True):
    reward: float  # in [0, 1]: the share of the tests in play that passed
    gain: float = 0.0  # in [-1, 1]: against the baseline, and finer than the reward
    passed: int = 0
    total: int = 0
    fixed: tuple[str, ...] = ()
    broken: tuple[str, ...] = ()
    clears: bool = False  # every failing test that it was meant for passes, and none broke
    on_track: bool = False  # a test passes, gets past an assertion that stopped it, or past unwritten code
    past_error: bool = False  # a crash has given way to another that names its own cause, away from the edit
    changed: bool = True  # whether any test came out differently
    failure: str = ""
    failed_test: str = ""
    output: str = ""  # that test's whole message
    printed: str = ""
    frames: tuple[Location, ...] = ()  # and its traceback, with the values there
    variables: tuple[tuple[str, int, str], ...] = ()
    score: float | None = None  # a reward model's own number
    behaviour: tuple[str, ...] = ()  # without tests: what the code gave for each generated input
    screened: bool = False  # it comes from a screen, which can only reject
