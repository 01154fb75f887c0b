"""XGBoost learns by what factor the analytic estimate is wrong."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tuner.schema.trial import Example, Trial

Rows = Sequence[Sequence[float]]
_FEWEST_TRIALS = 8
_ROUNDS = 100
_OTHER_TASKS_WEIGHT = 0.3
_PARAMETERS = {
    # Timings are few and noisy, so each tree sees little and is trusted little.
    **{"max_depth": 4, "eta": 0.05, "lambda": 4, "subsample": 0.6, "colsample_bynode": 0.15},
    # The training is small, and OpenMP's idle threads would disturb timings.
    "nthread": 1,
}


class CostModel:
    def __init__(
        self, own: Sequence[Trial], others: Sequence[Sequence[Example]], seed: int
    ) -> None:
        """Trains on this task's trials and on other tasks', each task's apart."""
        rows: list[Sequence[float]] = []
        labels, weights = [], []
        ours = [Example(t.features, t.outcome.relative) for t in own if t.outcome.relative]
        for examples, weight in ((ours, 1.0), *((each, _OTHER_TASKS_WEIGHT) for each in others)):
            if len(timed := sorted(examples, key=lambda example: example.relative)) > 1:
                times = np.log([trial.relative for trial in timed])
                errors = times - [trial.features[0] for trial in timed]
                rows += [trial.features for trial in timed]
                # Centred, so that only differences within one task are learned.
                labels.append(errors - np.median(errors))
                # The order among slow candidates matters little.
                weights.append(weight * np.exp(np.maximum(times[0] - times, -1.5)))
        self._booster = None
        self._width = max(map(len, rows), default=0)
        if len(rows) >= _FEWEST_TRIALS:
            import xgboost

            data = xgboost.DMatrix(
                self._matrix(rows),
                np.concatenate(labels),
                weight=np.concatenate(weights),
                nthread=1,
            )
            parameters = {**_PARAMETERS, "seed": seed % 2**31, "base_score": 0.0}
            self._booster = xgboost.train(parameters, data, _ROUNDS)

    def predict(self, rows: Rows) -> NDArray[np.float64]:
        """Logarithms of times, right up to a constant."""
        estimates = np.array([row[0] for row in rows], np.float64)
        if self._booster is None or not rows:
            return estimates
        corrections: NDArray[np.float32] = self._booster.inplace_predict(self._matrix(rows))
        return estimates + corrections

    def _matrix(self, rows: Rows) -> NDArray[np.float32]:
        matrix = np.full((len(rows), self._width), math.nan, np.float32)
        for target, row in zip(matrix, rows, strict=True):
            target[: len(row)] = row[: self._width]
        return matrix
