"""The merge gate's reasons to fail, and the notes that go with a matrix."""

from collections.abc import Iterator

from offcpu.matrix.model import Column, Row, StaleEntry, column_name, count

_AUTO_PLACE = "--auto-place puts the tests' own tensors and modules on the device"


def reasons(
    columns: list[Column], rows: list[Row], stale: list[StaleEntry], required: list[tuple[str, str]]
) -> Iterator[str]:
    """Why the gate fails; nothing if it passes."""
    for verdict, one, many in (
        ("off-cpu", "breaks only off the CPU", "break only off the CPU"),
        ("broken", "fails on the CPU", "fail on the CPU"),
    ):
        if number := sum(row.verdict == verdict for row in rows):
            yield f"{count(number, 'test')} {one if number == 1 else many}"
    yield from map(stale_message, stale)
    strict = sum(
        any(c.record.outcome == "xpassed" and c.record.strict for c in row.cells.values())
        for row in rows
        if row.verdict == "stale"
    )
    if strict:
        yield f"{count(strict, 'test')} passed in spite of a strict xfail mark"
    anything_executed = any(column.executed for column in columns)
    for column in columns:
        if problem := _problem(column, anything_executed):
            yield f"{column.name} {problem}"
    for mode, label in required:
        named = [c for c in columns if c.run.mode == mode and label in ("", c.run.label)]
        if not named:
            yield f"{column_name(mode, label)} is required, but its results are missing"
        for column in named:
            if not column.ran:
                yield f"{column.name} is required, but unavailable: {column.run.reason}"
    if not any(column.ran for column in columns):
        yield "no mode ran"


def stale_message(entry: StaleEntry) -> str:
    """What is wrong with the entry, and what to do about it."""
    one = len(entry.tests) == 1
    passing = f"{entry.tests[0]} passes" if one else f"all its {len(entry.tests):,} tests pass"
    advice = "remove it, or run offcpu accept"
    if entry.needed_in:
        advice = f"{entry.needed_in[0]} still needs it, so limit it to some torch versions"
    return f"{entry.place} is stale: {passing} in {entry.column}; {advice}"


def _problem(column: Column, anything_executed: bool) -> str:
    if column.run.status == "incomplete":
        return f"is incomplete: {column.run.reason}"
    if not column.ran or column.sliced:
        return ""
    if not column.executed:
        skipped = column.outcomes["skipped"]
        if column.run.mode == "cpu" and skipped and anything_executed:
            return ""  # a selection of GPU-only tests
        return f"ran no test ({skipped:,} skipped)" if skipped else "ran no test"
    if column.watched and not column.on_device:
        hint = "If the suite has a switch for its device, set it for this mode in [tool.offcpu]"
        if not column.run.auto_place:
            hint += f"; if it names no device, {_AUTO_PLACE}"
        return f"proves nothing: no test used the device. {hint}"
    return ""


def notes(columns: list[Column], disagreements: list[str]) -> Iterator[str]:
    """What a reader should know although it doesn't fail the gate."""
    if disagreements:
        more = f" and {len(disagreements) - 3:,} more" if len(disagreements) > 3 else ""
        yield (
            f"fake and cuda disagree on {count(len(disagreements), 'test')}, and cuda is the "
            f"truth: {', '.join(disagreements[:3])}{more}"
        )
    devices = [column for column in columns if column.run.mode != "cpu" and column.executed]
    if idle := [
        c.name for c in devices if 0 < 2 * c.on_device < c.watched and not c.run.auto_place
    ]:
        yield f"most tests never used the device in {', '.join(idle)}; {_AUTO_PLACE}"
    if blind := [column.name for column in devices if not column.watched]:
        yield f"device use wasn't recorded in {', '.join(blind)}, so passes there may prove nothing"
    if devices and not any(column.run.mode == "cpu" and column.ran for column in columns):
        yield "there are no cpu results to compare with, so every failure counts as off-cpu"
    yield from _uncollected(columns)
    for shard in sorted({column.run.shard for column in columns if column.sliced}):
        yield f"this is shard {shard} alone; offcpu report on all the shards gives the whole gate"
    for entry in unmatched_entries(columns):
        yield f"list entry matches no test: {entry}"


def _uncollected(columns: list[Column]) -> Iterator[str]:
    """Test functions that only cpu has. Parameters don't count: they often name the device."""
    whole = [c for c in columns if c.run.status == "complete" and not c.sliced and c.executed]
    cpu = {column.run.label: column.cells for column in whole if column.run.mode == "cpu"}
    for column in whole:
        on_cpu = cpu.get(column.run.label, {})
        missing = {
            test.partition("[")[0]
            for test in on_cpu.keys() - column.cells.keys()
            if not on_cpu[test].record.collection
        }
        if missing and (missing := missing - {test.partition("[")[0] for test in column.cells}):
            yield (
                f"{column.name} didn't collect {count(len(missing), 'test function')} "
                f"that cpu did, such as {min(missing)}"
            )


def unmatched_entries(columns: list[Column]) -> list[str]:
    """`path:line: text` of the entries that no finished run of their mode had a test for."""
    finished = [column.run for column in columns if column.run.status == "complete"]
    entries: dict[str, None] = {}
    for run in finished:
        others = [set(other.unmatched) for other in finished if other.mode == run.mode]
        entries.update((e, None) for e in run.unmatched if all(e in other for other in others))
    return list(entries)
