"""The result of testing or scoring a candidate."""

from pydantic import BaseModel

from fleet_agent.core.outcome import Location


class Evaluation(BaseModel, frozen=True):
    reward: float  # in [0, 1]: the fraction of the selected tests that passed
    gain: float = 0.0  # in [-1, 1]: progress over the baseline, more fine-grained than the reward
    passed: int = 0
    total: int = 0
    fixed: tuple[str, ...] = ()
    broken: tuple[str, ...] = ()
    clears: bool = False  # all of its target tests pass, and no other test broke
    on_track: bool = False  # a test now passes, or gets past its failing assertion or an unimplemented function
    past_error: bool = False  # the crash was replaced by another, self-explanatory error away from the edit
    changed: bool = True  # whether any test came out differently
    failure: str = ""
    failed_test: str = ""
    output: str = ""  # that test's whole message
    printed: str = ""
    frames: tuple[Location, ...] = ()  # that test's traceback
    variables: tuple[tuple[str, int, str], ...] = ()
    score: float | None = None  # the reward model's raw score
    behaviour: tuple[str, ...] = ()  # without tests: the code's output for each generated input
    screened: bool = False  # from a quick screening run, which can reject a candidate but not accept it
