"""Builds samples for certification tests, and checks simulated error rates."""

from scipy.stats import binomtest

from sayso.guard._certification.sample import Observation


def make_observations(tool, count, wrong_count=0, p_allow=0.999):
    """Return `count` single-call threads of agent model "m". The first `wrong_count` are wrong."""
    return [
        Observation(f"{tool}{p_allow}{index}", tool, "m", p_allow, index >= wrong_count)
        for index in range(count)
    ]


def is_within_five_percent(errors):
    """Whether the booleans in `errors` are consistent with a true rate of at most 5%."""
    return binomtest(int(sum(errors)), len(errors), 0.05, "greater").pvalue > 0.01
