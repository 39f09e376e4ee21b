"""Search for a patch with a local model until the tests pass."""

from fleet_agent.api import Agent, diagnose, fix, resume, solve, verify
from fleet_agent.config.task import Task
from fleet_agent.pipeline.solver import Interrupted
from fleet_agent.runs.records import Result

__all__ = ["Agent", "Interrupted", "Result", "Task", "diagnose", "fix", "resume", "solve", "verify"]
