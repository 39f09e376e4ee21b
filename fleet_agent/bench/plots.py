"""Plots of a benchmark and of a calibration. They need matplotlib, which is an extra."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleet_agent.errors import EnvironmentFault, InputError

if TYPE_CHECKING:
    from fleet_agent.bench.summary import Summary
    from fleet_agent.search.calibration import Calibration, Diagnostics


def check_path(path: Path) -> None:
    """Raise an error if the plot could not be written. Call this before the slow work."""
    if path.suffix not in (".png", ".svg", ".pdf") or not path.absolute().parent.is_dir():
        raise InputError(f"--plot needs a .png, .svg or .pdf file in a folder that exists. Got: {path}")
    if not find_spec("matplotlib"):
        raise EnvironmentFault("--plot needs the bench extra: pip install '.[bench]' in the clone.")


def plot_bench(summary: "Summary", path: Path) -> None:
    figure, (by_attempt, by_time) = _figure(1, 2)
    for name, strategy in summary.strategies.items():
        attempts = list(map(int, strategy.solved_at))
        by_attempt.plot(attempts, [n / strategy.problems for n in strategy.solved_at.values()], ".-", label=name)
        by_attempt.fill_between(attempts, *zip(*strategy.solved_at_interval.values(), strict=True), alpha=0.1)
        solved = strategy.solved_by_tokens or strategy.solved_by_seconds
        by_time.plot(list(map(int, solved)), [n / strategy.problems for n in solved.values()], ".-")
        by_time.set_xlabel("reply tokens" if strategy.solved_by_tokens else "seconds on a problem")
    by_attempt.set(xlabel="attempts", ylabel="share solved, with 95% intervals", ylim=(0, 1))
    by_time.set(xscale="log", ylim=(0, 1))
    by_attempt.legend()
    figure.savefig(path)


def plot_calibration(calibration: "Calibration", diagnostics: "Diagnostics", path: Path) -> None:
    figure, axes = _figure(2, 2)
    panels = (
        (diagnostics.layer_scores, "o-", "layer", "score", calibration.layer),
        (diagnostics.uncertainties, ".", "entropy", "varentropy", calibration.thresholds.entropy),
        (diagnostics.top_mass_by_temperature, "-", "temperature", "share of rank 1", calibration.temperature),
        (diagnostics.divergence_by_cosine, "-", "cosine", "mean divergence, bits", calibration.similarity),
    )
    for panel, (points, style, across, up, chosen) in zip(axes.flat, panels, strict=True):
        panel.plot([x for x, _ in points], [y for _, y in points], style, markersize=3)
        panel.axvline(chosen, color="tab:red")
        panel.set(xlabel=across, ylabel=up)
    axes[0, 1].axhline(calibration.thresholds.varentropy, color="tab:red")
    figure.savefig(path)


def _figure(rows: int, columns: int) -> tuple[Any, Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.5 * columns, 3.5 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns)
