"""What every distribution of y offers."""

from typing import Any

import numpy as np

#: The probabilities of less than y, of exactly y, and of more.
Tails = tuple[Any, Any, Any]


class Law:
    """A distribution for each row and target; arrays are rows x targets."""

    def quantile(self, q: float) -> np.ndarray:
        raise NotImplementedError

    def sample(self, generator: Any, n_draws: int) -> np.ndarray:
        """Return draws x rows x targets."""
        raise NotImplementedError

    def log_density(self, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def tails(self, y: np.ndarray) -> Tails:
        raise NotImplementedError
