"""The comparison, and its verdict."""

from dataclasses import dataclass, field
from itertools import combinations
from statistics import median

from settings import Setting

LIMIT = 0.10
# Of the pairs. With more ties than this, the machine is too noisy for the run to show anything.
MOST_TIED = 0.2


@dataclass(frozen=True)
class Row:
    setting: Setting
    predicted_steps_s: list[float] = field(default_factory=list)
    exposed_shares: list[float] = field(default_factory=list)  # Of the predicted step, spent waiting for the link.
    real_rounds_s: list[list[float]] = field(default_factory=list)  # The steps of each round.
    replayed_steps_s: list[float] = field(default_factory=list)

    @property
    def estimates_s(self) -> dict[str, float]:
        return {"Predicted": median(self.predicted_steps_s), "Replayed": median(self.replayed_steps_s)}

    @property
    def real_steps_s(self) -> list[float]:
        return [seconds for steps in self.real_rounds_s for seconds in steps]

    @property
    def real_s(self) -> float:
        return median(self.real_steps_s)

    def error(self, method: str) -> float:
        return self.estimates_s[method] / self.real_s - 1


def name_of(setting: Setting) -> str:
    buckets = f", {setting.bucket_cap_mb} MiB buckets" if setting.bucket_cap_mb else ""
    link = f"{setting.mbit_per_s / 1000:g} Gbit/s"
    return f"{setting.framework}, {link}, {setting.micro_batch} x {setting.seq_len}{buckets}"


def print_table(rows: list[Row]) -> None:
    methods = list(rows[0].estimates_s)
    print(f"| {'Setting':37} | Waits | Real, ms | Range | " + " | ".join(f"{name:12}" for name in methods) + " |")
    print(f"|{'-' * 39}|------:|---------:|------:|" + "-------------:|" * len(methods))
    for row in sorted(rows, key=lambda row: row.real_s):
        spread = (max(row.real_steps_s) - min(row.real_steps_s)) / row.real_s
        cells = [
            f"{name_of(row.setting):37}",
            f"{median(row.exposed_shares):5.0%}",
            f"{row.real_s * 1e3:8.0f}",
            f"{spread:5.0%}",
        ]
        cells += [f"{row.estimates_s[name] * 1e3:5.0f} {row.error(name):+6.1%}" for name in methods]
        print("| " + " | ".join(cells) + " |")


def is_tie(fast: Row, slow: Row) -> bool:
    """Real training itself puts the two in the other order in some round, so neither order is the right one."""
    rounds = zip(fast.real_rounds_s, slow.real_rounds_s, strict=True)
    return any(median(fast_s) >= median(slow_s) for fast_s, slow_s in rounds)


def print_verdict(rows: list[Row], method: str) -> bool:
    errors = [abs(row.error(method)) for row in rows]
    pairs = list(combinations(sorted(rows, key=lambda row: row.real_s), 2))
    ties = sum(is_tie(*pair) for pair in pairs)
    swapped = [(fast, slow) for fast, slow in pairs if fast.estimates_s[method] >= slow.estimates_s[method]]
    print(
        f"{method}: median error {median(errors):.1%} (limit {LIMIT:.0%}), largest {max(errors):.1%}; "
        f"{len(pairs) - len(swapped)} of {len(pairs)} pairs in the right order; ties in real training: {ties}"
    )
    for fast, slow in swapped:
        print(f"  {name_of(slow.setting)} really takes {slow.real_s / fast.real_s - 1:.1%} longer")
        print(
            f"  than {name_of(fast.setting)}, " + ("but not in every round" if is_tie(fast, slow) else "in every round")
        )
    return median(errors) <= LIMIT and ties <= MOST_TIED * len(pairs) and all(is_tie(*pair) for pair in swapped)
