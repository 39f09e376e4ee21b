"""The two kinds of failure that are not bugs of ours. Each says what is wrong and what to do next."""


class FleetError(Exception):
    """An expected failure. The command line prints its message and exits with `exit_code`."""

    exit_code: int


class InputError(FleetError):
    """The task, a flag or the repository is wrong."""

    exit_code = 2


class EnvironmentFault(FleetError):
    """The model, the sandbox or the disk failed. Never a reward."""

    exit_code = 3
