import os

from hypothesis import HealthCheck, settings


def budget(examples):
    """Few enough for every day. `EXAMPLES=1000` makes a longer fuzz of it."""
    return settings(
        max_examples=int(os.environ.get("EXAMPLES", examples)),
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
