"""Bayesian linear regression, for a few dozen features. It is too little to be worth loading NumPy into the daemon."""

import math
from collections.abc import Hashable, Mapping

Features = Mapping[Hashable, float]  # those that are left out are 0


class Regression:
    def __init__(self, priors: Mapping[Hashable, tuple[float, float]], noise: float) -> None:
        """`priors` has the mean and the deviation of each feature's weight. `noise` is that of an observation."""
        self._places = {feature: place for place, feature in enumerate(priors)}
        self._weights = [mean for mean, _ in priors.values()]
        self._covariance = [[0.0] * len(priors) for _ in priors]
        for place, (_, deviation) in enumerate(priors.values()):
            self._covariance[place][place] = deviation**2
        self._noise = noise

    def observe(self, features: Features, value: float) -> None:
        """One step of a Kalman filter."""
        mean, deviation = self.predict(features)
        variance, terms = deviation**2 + self._noise**2, self._terms(features)
        gains = [sum(row[place] * amount for place, amount in terms) for row in self._covariance]
        for place, gain in enumerate(gains):
            step = gain / variance
            self._weights[place] += step * (value - mean)
            row = self._covariance[place]
            self._covariance[place] = [old - step * other for old, other in zip(row, gains, strict=True)]

    def predict(self, features: Features) -> tuple[float, float]:
        """The mean, and its deviation."""
        terms = self._terms(features)
        mean = sum(self._weights[place] * amount for place, amount in terms)
        variance = sum(self._covariance[i][j] * a * b for i, a in terms for j, b in terms)
        return mean, math.sqrt(max(variance, 0))

    def _terms(self, features: Features) -> list[tuple[int, float]]:
        return [(self._places[name], amount) for name, amount in features.items() if name in self._places]
