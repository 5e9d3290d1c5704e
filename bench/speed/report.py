"""Printing each figure as it is measured, beside its target."""


class Report:
    def __init__(self) -> None:
        self.missed = False

    def heading(self, text: str) -> None:
        print(f"\n{text}", flush=True)

    def figure(self, name: str, text: str, target: str = "", met: bool = True) -> None:
        self.missed |= not met
        verdict = f"  [{'met' if met else 'MISSED'}: {target}]" if target else ""
        print(f"  {name:<44} {text}{verdict}", flush=True)
