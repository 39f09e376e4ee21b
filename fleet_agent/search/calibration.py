"""A model's search settings, derived from its own statistics. docs/models.md gives the formulas."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from fleet_agent.search.arrays import Array, ArrayLike, as_array, log_softmax, normalize
from fleet_agent.search.step import Uncertainty, top_k, uncertainties

_UNCERTAIN = 0.05  # a scaled entropy above this counts as "an uncertain step" in the layer score
_MAX_DIVERGENCE = 0.05
_SAFE_THRESHOLD, _SAFE_TEMPERATURE, _SAFE_SIMILARITY = 1e-3, 1.0, 0.99
Points = list[tuple[float, float]]


@dataclass(frozen=True)
class Calibration:
    layer: int  # an index into hidden states, where 0 is the embedding
    thresholds: Uncertainty
    temperature: float
    similarity: float
    warnings: tuple[str, ...] = ()


@dataclass
class Diagnostics:
    """The curve behind each setting, as (x, y) points."""

    layer_scores: Points = field(default_factory=list)
    uncertainties: Points = field(default_factory=list)
    top_mass_by_temperature: Points = field(default_factory=list)
    divergence_by_cosine: Points = field(default_factory=list)


def calibrate(
    logits: ArrayLike,
    hidden: Mapping[int, ArrayLike],
    lens: Callable[[ArrayLike], ArrayLike],
    diagnostics: Diagnostics | None = None,
) -> Calibration:
    """Compute the settings from final logits [n, V] and each candidate layer's hidden states [n, width]."""
    notes: list[str] = []
    shown = diagnostics or Diagnostics()
    logits = as_array(logits)
    final = logits.argmax(-1)
    scores, seen = {}, {}
    for layer, states in hidden.items():
        through = as_array(lens(states))
        seen[layer] = as_array(uncertainties(through))
        agreement = (through.argmax(-1) == final).mean()
        uncertain = (seen[layer][:, 0] > _UNCERTAIN).mean()
        scores[layer] = float(agreement**2 * math.sqrt(4 * uncertain * (1 - uncertain)))
    layer = max(scores, key=lambda layer: (scores[layer], layer))
    thresholds = _thresholds(seen[layer], notes)
    branching = (seen[layer] >= as_array(thresholds)).all(-1)
    shown.layer_scores, shown.uncertainties = list(scores.items()), list(map(tuple, seen[layer].tolist()))
    shown.top_mass_by_temperature = _top_mass(logits[branching])
    shown.divergence_by_cosine = _divergence(as_array(hidden[layer])[branching], logits[branching])
    temperature = _temperature(shown.top_mass_by_temperature, notes)
    similarity = _similarity(shown.divergence_by_cosine, notes)
    return Calibration(layer, thresholds, temperature, similarity, tuple(notes))


def _thresholds(pairs: Array, notes: list[str]) -> Uncertainty:
    """Return the lower edge of the most uncertain of three Gaussian components."""
    from sklearn.mixture import GaussianMixture  # a second to import, and needed once per model

    if len(pairs) >= 30 and pairs.std(0).min() > 1e-4:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            mixture = GaussianMixture(3, random_state=0).fit(pairs.astype(float))
        members = pairs[mixture.predict(pairs) == mixture.means_[:, 0].argmax()]
        if len(members) >= 10:
            return Uncertainty(*np.quantile(members, 0.1, axis=0).clip(min=_SAFE_THRESHOLD).tolist())
    notes.append("The lens shows no distinct group of uncertain steps, so the thresholds are its medians.")
    medians = np.median(pairs, axis=0) if len(pairs) else np.zeros(2)
    return Uncertainty(*medians.clip(min=_SAFE_THRESHOLD).tolist())


def _top_mass(logits: Array) -> Points:
    """At each temperature, rank 1's share of the top k, averaged over branching points."""
    _, top, _ = top_k(logits)
    temperatures = [tenths / 10 for tenths in range(5, 101)] if len(top) else []
    return [(heat, float(np.exp(log_softmax(top / heat)[:, 0]).mean())) for heat in temperatures]


def _temperature(top_mass: Points, notes: list[str]) -> float:
    """Return the lowest temperature at which ranks 2..k outweigh rank 1."""
    for temperature, mass in top_mass:
        if mass < 0.5:
            return temperature
    notes.append(f"No resampling temperature up to 10 lifts the other tokens, so it is {_SAFE_TEMPERATURE}.")
    return _SAFE_TEMPERATURE


def _divergence(hidden: Array, logits: Array) -> Points:
    """Return, for each cosine, the mean Jensen-Shannon divergence in bits of pairs at least that similar."""
    unit, probs = normalize(hidden), np.exp(log_softmax(logits))
    left, right = np.triu_indices(len(unit), 1)
    cosines = (unit @ unit.T)[left, right]
    closest = np.argsort(-cosines)[:400]
    divergences = [_jensen_shannon(probs[left[pair]], probs[right[pair]]) for pair in closest]
    means = np.cumsum(divergences) / np.arange(1, len(closest) + 1)
    return list(zip(cosines[closest].tolist(), means.tolist(), strict=True))


def _jensen_shannon(p: Array, q: Array) -> float:
    def bits(probs: Array) -> float:
        return -float((probs * np.log2(probs.clip(min=1e-30))).sum())

    return bits((p + q) / 2) - (bits(p) + bits(q)) / 2


def _similarity(divergence: Points, notes: list[str]) -> float:
    """Return the lowest cosine above which states predict nearly the same tokens."""
    close = [cosine for cosine, mean in divergence if mean < _MAX_DIVERGENCE]
    if len(close) >= 3:
        return min(max(round(close[-1], 3), 0.5), 0.999)
    notes.append(f"Too few states were alike to derive a similarity threshold, so it is {_SAFE_SIMILARITY}.")
    return _SAFE_SIMILARITY
