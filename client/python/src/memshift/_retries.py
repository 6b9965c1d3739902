import random
import time

from memshift._errors import MemshiftError, UnavailableError

FIRST_PAUSE = 0.1
LONGEST_PAUSE = 2.0


class Attempts:
    """The tries of one call, which share its time."""

    def __init__(self, retries: int, timeout: float) -> None:
        self._retries = retries
        self._deadline = time.monotonic() + timeout
        self.failures = 0

    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0.001)

    def pause_after(self, error: MemshiftError) -> float:
        """The seconds until the next try. Raises `error` if there is to be none."""
        pause = min(FIRST_PAUSE * 2.0**self.failures, LONGEST_PAUSE) * random.uniform(0.5, 1)
        self.failures += 1
        passing = isinstance(error, UnavailableError) and error.code != "DEADLINE_EXCEEDED"
        if not passing or self.failures > self._retries or pause >= self.seconds_left():
            raise error from None
        return pause
