"""FLEET. This package knows tokens and vectors, not code, and works with any model that shows its logits."""

from fleet_agent.search.calibration import Calibration, calibrate
from fleet_agent.search.dsu import VectorDSU
from fleet_agent.search.memory import Memory
from fleet_agent.search.steering import Steering
from fleet_agent.search.step import Step, Uncertainty

__all__ = ["Calibration", "Memory", "Steering", "Step", "Uncertainty", "VectorDSU", "calibrate"]
