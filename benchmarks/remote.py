"""A stand-in for a slow simulator, for `--wrappers=remote:Remote`."""

import os
import time
from typing import Any

import gymnasium

STEP_SECONDS = "BENCHMARK_STEP_SECONDS"


class Remote(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Waits in each step, as a remote simulator would, if the variable `STEP_SECONDS` says so."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        time.sleep(float(os.getenv(STEP_SECONDS, "0")))
        return super().step(action)
