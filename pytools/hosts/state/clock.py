"""The time of the newest flow, from which the window is counted back. Stray timestamps do not move it."""

import time
from dataclasses import dataclass, field

import numpy as np

HOUR = 3_600_000_000  # microseconds
#: So many distinct times must vouch for a moment.
_WITNESSES = 3
_SKEW = 24 * HOUR
#: The share of a run's flows that must lie in the future for the sensor's clock to be believed.
_FUTURE_SHARE = 0.1


@dataclass
class Sightings:
    """The latest times in one run's input."""

    flows: int = 0
    future_flows: int = 0
    past: list[int] = field(default_factory=list)
    future: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, micros: np.ndarray) -> "Sightings":
        ahead = micros > time.time() * 1e6 + _SKEW
        return cls(len(micros), int(ahead.sum()), _latest(micros[~ahead]), _latest(micros[ahead]))

    def add(self, other: "Sightings") -> None:
        self.flows, self.future_flows = self.flows + other.flows, self.future_flows + other.future_flows
        self.past, self.future = (
            _latest(np.array(self.past + other.past)),
            _latest(np.array(self.future + other.future)),
        )

    @property
    def newest(self) -> int:
        """Evidence is deleted by this time alone, so a clock that ran ahead for a while loses nothing."""
        return self.past[-1] if len(self.past) == _WITNESSES else 0

    @property
    def ahead(self) -> int:
        believed = len(self.future) == _WITNESSES and self.future_flows >= _FUTURE_SHARE * self.flows
        return self.future[-1] if believed else 0


def _latest(micros: np.ndarray) -> list[int]:
    latest: list[int] = []
    while len(micros) and len(latest) < _WITNESSES:
        latest.append(int(micros.max()))
        micros = micros[micros < latest[-1]]
    return latest
