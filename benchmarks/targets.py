"""Collects the figures that fall short of their targets, for the end of a run."""

shortfalls: list[str] = []


def at_least(target: float, found: float, what: str) -> None:
    if found < target:
        shortfalls.append(f"{what}: {found:.3g}, below {target:g}")


def at_most(target: float, found: float, what: str) -> None:
    if found > target:
        shortfalls.append(f"{what}: {found:.3g}, above {target:g}")
