"""Vendors that speak their real protocols on loopback, keep a record, and fail when told to."""

from pabal.simulator import faults
from pabal.simulator.record import Counts, Fate, Received
from pabal.simulator.server import Simulator
from pabal.simulator.simulators import Simulators

__all__ = ["Counts", "Fate", "Received", "Simulator", "Simulators", "faults"]
