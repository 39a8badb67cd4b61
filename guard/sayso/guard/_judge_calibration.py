"""Maps a judge's own probability to `p_allow`. It needs no NumPy, so routing imports none."""

import math

from sayso.guard.base_model import FrozenModel

_MAX_LOG_ODDS = math.log(999)


def compute_log_odds(probability: float) -> float:
    """Return the log-odds of a reading, clipped so that 0 and 1 stay finite."""
    clipped = min(max(probability, 0.001), 0.999)
    return math.log(clipped / (1 - clipped))


class JudgeCalibration(FrozenModel):
    """Platt scaling of a reading's log-odds. The default is the identity, within [0.001, 0.999]."""

    slope: float = 1.0
    intercept: float = 0.0

    def compute_p_allow(self, probability: float) -> float:
        log_odds = self.slope * compute_log_odds(probability) + self.intercept
        log_odds = min(max(log_odds, -_MAX_LOG_ODDS), _MAX_LOG_ODDS)
        # Rounding discards the last bits of exp and log, which differ between platforms.
        return round(1 / (1 + math.exp(-log_odds)), 9)
