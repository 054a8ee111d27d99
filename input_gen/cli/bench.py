"""Measure an input's throughput, and the time that each stage takes.

If the gin file sets a model, it also times the model, and says whether the input is the bottleneck.

  input-gen bench --gin_file=my.gin
"""

import dataclasses

from absl import flags

from input_gen.cli import data_flags, terminal
from input_gen.engine.machine import cores
from input_gen.inspection.profile import profile


def define_flags() -> None:
    data_flags.define_flags(default_mode="train")
    terminal.define_json_flag()
    flags.DEFINE_float("seconds", 2.0, "How many seconds to time each stage for.")
    flags.DEFINE_integer("batch_size", None, "Override the input's batch size.", lower_bound=1)


def run(args: list[str]) -> None:
    found, settings = data_flags.chosen_inputs(args)
    _, mode, generator = found[0]
    generator.batch_size = flags.FLAGS.batch_size or generator.batch_size
    result = profile(
        generator,
        mode,
        model=settings.get("model"),
        seconds=flags.FLAGS.seconds,
        params=settings.get("params"),
    )
    if terminal.printed_as_json(dataclasses.asdict(result)):
        return
    print(
        f"First batch after {result.first_batch_seconds:.2f} s, "
        f"then {result.examples_per_second:,.0f} examples/s\n"
    )
    total = sum(result.stage_microseconds.values())
    header = ("stage", "µs/example", "share", "rows kept")[: 4 if result.kept else 3]
    kept = {name: f"{share:.1%}" for name, share in result.kept.items()}
    rows = [
        (name, f"{cost:.2f}", f"{cost / total:.0%}", kept.get(name, ""))[: len(header)]
        for name, cost in result.stage_microseconds.items()
    ]
    terminal.print_table(header, rows)
    limit = max(result.serial_shares, key=result.serial_shares.__getitem__)
    print(
        f"\nIt can use about {result.usable_cores:.0f} cores, and this host has {cores()}. Its "
        f"largest serial share is {result.serial_shares[limit]:.1%} of the CPU time: {limit}."
    )
    if result.model_examples_per_second:
        verdict = (
            "The input is the bottleneck."
            if result.is_input_bound
            else "The input is not the bottleneck."
        )
        print(
            f"\nThe model takes {result.model_examples_per_second:,.0f} examples/s "
            f"on a constant batch. {verdict}"
        )
    if result.is_input_bound is not False:
        print(f"\nThe slowest stage is {result.slowest_stage}. {result.advice}")
