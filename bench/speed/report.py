"""Printing each figure as it is measured, beside its target."""

from collections.abc import Sequence
from statistics import median


class Report:
    def __init__(self) -> None:
        self.missed = False

    def heading(self, text: str) -> None:
        print(f"\n{text}", flush=True)

    def figure(self, name: str, text: str, target: str = "", met: bool = True) -> None:
        self.missed |= not met
        verdict = f"  [{'met' if met else 'MISSED'}: {target}]" if target else ""
        print(f"  {name:<44} {text}{verdict}", flush=True)

    def ratio(
        self,
        name: str,
        ours: Sequence[float],
        baseline_name: str,
        baselines: Sequence[float],
        unit: str,
        most: float | None = None,
    ) -> None:
        """Report the median of several rounds' ratios, each of our figure to the same round's baseline."""
        ratios = [each / baseline for each, baseline in zip(ours, baselines, strict=True)]
        text = (
            f"{median(ours):.2f} {unit}, {baseline_name} {median(baselines):.2f} {unit}: "
            f"{median(ratios):.2f} x ({min(ratios):.2f} to {max(ratios):.2f})"
        )
        self.figure(name, text, f"{most:g} x" if most else "", not most or median(ratios) <= most)
