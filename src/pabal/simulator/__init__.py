"""Vendors that speak their real protocols on loopback, keep a record, and fail when told to."""

from pabal.simulator import faults
from pabal.simulator.numbers import carrier_of
from pabal.simulator.record import Content, Counts, Fate, Received
from pabal.simulator.server import Simulator
from pabal.simulator.simulators import Simulators

__all__ = [
    "Content",
    "Counts",
    "Fate",
    "Received",
    "Simulator",
    "Simulators",
    "carrier_of",
    "faults",
]
