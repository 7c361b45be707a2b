"""Reading a CSV trace as people save it. A row that cannot be read is an error, never skipped."""

import csv
import math
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from dateutil import parser as dates

MOST_JOBS = 5_000_000
MOST_BYTES = 1_000_000_000
MOST_QUEUES = 100
LONGEST_JOB = 7 * 86400
LONGEST_TRACE = 92 * 86400
HEADER_WITHIN = 50  # Lines.
REQUIRED = ("enqueued_at", "task", "duration")
# The rules and row counts that SQL clients print around a result.
DECORATION = re.compile(r"[-+|=:\s,;]*|\(\d+ rows?( affected)?\)\s*|\d+ rows? in set.*\s*")
CLOCK = re.compile(r"(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
SECONDS = re.compile(r"(?<=\d:\d\d:)[0-5]\d([.,]\d+)?(?![\d:])")
DAY_AND_MONTH = re.compile(r"(\d{1,2})[-/.](\d{1,2})[-/.]\d{2,4}\b")
SERIALS = 36526, 73051  # The years 2000 and 2100.
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Job(NamedTuple):
    enqueued_at: float
    task: str
    duration: float
    queue: str = ""


class TraceError(ValueError):
    pass


class Column(NamedTuple):
    name: str
    cells: Sequence[str]
    lines: Sequence[int]

    def error(self, index: int, problem: str) -> TraceError:
        cell = self.cells[index][:40]
        return TraceError(f"Line {self.lines[index]}: {self.name} is {cell!r}, which {problem}.")

    def parse(self, parse: Callable[[str], float], problem: str) -> list[float]:
        values: list[float] = []
        try:
            for cell in self.cells:
                if not math.isfinite(value := parse(cell)):
                    raise ValueError
                values.append(value)
        except ValueError, OverflowError:
            raise self.error(len(values), problem) from None
        return values


def read_trace(path: Path) -> list[Job]:
    """Jobs in order of arrival."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise TraceError("The file is larger than 1 GB. Replay a part of it.")
        with path.open(encoding="utf-8-sig", newline="") as file:
            columns = _columns(file)
    except UnicodeDecodeError:
        raise TraceError('The file is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except (OSError, csv.Error) as error:
        raise TraceError(f"The file cannot be read: {error}.") from None
    times, durations = _times(columns["enqueued_at"]), _numbers(columns["duration"])
    tasks = columns["task"]
    for index, (duration, task) in enumerate(zip(durations, tasks.cells, strict=True)):
        if not 0 <= duration <= LONGEST_JOB:
            raise columns["duration"].error(index, "is not between 0 and 7 days, in seconds")
        if not task:
            raise tasks.error(index, "is empty; give each row a task name")
    if not any(durations):
        raise TraceError("Every duration is 0, so there is no work to replay.")
    if max(times) - min(times) > LONGEST_TRACE:
        middle = sorted(times)[len(times) // 2]
        stray = max(range(len(times)), key=lambda index: abs(times[index] - middle))
        raise columns["enqueued_at"].error(
            stray, "makes the trace longer than 92 days; times are in seconds"
        )
    queues = columns["queue"].cells if "queue" in columns else [""] * len(times)
    if len(set(queues)) > MOST_QUEUES:
        raise TraceError(
            f"The trace has more than {MOST_QUEUES} queues. Replay one pool's at a time."
        )
    jobs = map(Job, times, tasks.cells, durations, queues, strict=True)
    return sorted(jobs, key=lambda job: job.enqueued_at)


def _columns(file: Iterator[str]) -> dict[str, Column]:
    top = list(islice(file, HEADER_WITHIN))
    start, delimiter, header = _find_header(top)
    wanted = {name: header.index(name) for name in (*REQUIRED, "queue") if name in header}
    if twice := [name for name in wanted if header.count(name) > 1]:
        raise TraceError(f"Line {start + 1}: two columns are named {twice[0]}. Rename one.")
    cells: list[list[str]] = [[] for _ in wanted]
    lines: list[int] = []
    rows = csv.reader(chain(top[start + 1 :], file), delimiter=delimiter, skipinitialspace=True)
    needed = max(wanted[name] for name in REQUIRED) + 1
    for row in rows:
        line = start + 1 + rows.line_num
        if DECORATION.fullmatch("".join(row)):
            continue
        if len(row) < needed or any(cell.strip() for cell in row[len(header) :]):
            raise TraceError(
                f"Line {line}: {len(row)} values for {len(header)} columns. Remove the line "
                f"if it is not a job, or quote values that hold {delimiter!r}."
            )
        if len(lines) == MOST_JOBS:
            raise TraceError(f"The trace has more than {MOST_JOBS:,} jobs. Replay a part of it.")
        lines.append(line)
        for column, index in zip(cells, wanted.values(), strict=True):
            column.append(row[index].strip() if index < len(row) else "")
    if not lines:
        raise TraceError("The trace has a header but no jobs.")
    return {name: Column(name, column, lines) for name, column in zip(wanted, cells, strict=True)}


def _find_header(lines: Sequence[str]) -> tuple[int, str, list[str]]:
    closest: list[str] = []
    for number, line in enumerate(lines):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [re.sub(r"[\s_-]+", "_", cell.strip().lower()) for cell in cells]
            names = ["enqueued_at" if name == "enqueuedat" else name for name in names]
            found = [name for name in REQUIRED if name in names]
            if len(found) == len(REQUIRED):
                return number, delimiter, names
            closest = max(closest, found, key=len)
    lacking = ", ".join(name for name in REQUIRED if name not in closest)
    raise TraceError(f"No column is named {lacking}. Add a header row: enqueued_at,task,duration.")


def _numbers(column: Column) -> list[float]:
    """Seconds, with either decimal mark, or h:mm:ss."""
    marked = [(index, cell) for index, cell in enumerate(column.cells) if "," in cell]
    # A comma is surely the decimal mark if it is last, and not just before three digits.
    decimal = any(
        re.search(r"(^0|\d{4}|\.\d+),\d+$|,(\d{1,2}|\d{4,})$", cell) for _, cell in marked
    )
    if marked and not decimal and not any("." in cell for cell in column.cells):
        raise column.error(marked[0][0], "could hold thousands or decimals; write 1234 or 1.234")
    grouping, point = (".", ",") if decimal else (",", ".")
    grouped = re.compile(rf"-?[1-9]\d{{0,2}}([{grouping} '\xa0\u202f]\d{{3}})+([{point}]\d*)?")

    def parse(cell: str) -> float:
        if ":" in cell and (clock := CLOCK.fullmatch(cell)):
            hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups())
            return hours * 3600 + minutes * 60 + seconds
        if grouped.fullmatch(cell):
            cell = re.sub(rf"[^-\d{point}]", "", cell)
        elif grouping in cell:
            raise ValueError
        return float(cell.replace(point, "."))

    return column.parse(parse, "is not a number of seconds written like the column's others")


def _times(column: Column) -> list[float]:
    first = column.cells[0]
    if re.fullmatch(r"-?[\d.,'\s]+([eE][-+]?\d+)?", first) and not DAY_AND_MONTH.fullmatch(first):
        times = _numbers(column)
        _refuse_date_serials(column, times)
        return times
    day_first = _day_comes_first(column)
    zoned: set[bool] = set()

    @cache  # Called once for each minute, not each row.
    def parse_slowly(cell: str) -> datetime:
        ambiguous = bool(DAY_AND_MONTH.match(cell))
        return dates.parse(cell, dayfirst=day_first and ambiguous, default=datetime(2000, 1, 1))

    def parse(cell: str) -> float:
        try:
            moment = datetime.fromisoformat(cell)
        except ValueError:
            if ":" not in cell:
                raise
            if seconds := SECONDS.search(cell):
                minute = parse_slowly(f"{cell[: seconds.start()]}00{cell[seconds.end() :]}")
                moment = minute + timedelta(seconds=float(seconds[0].replace(",", ".")))
            else:
                moment = parse_slowly(cell)
        zoned.add(moment.tzinfo is not None)
        if len(zoned) > 1:
            raise ValueError
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) / timedelta(seconds=1)

    return column.parse(
        parse, "is not a time like the other rows': write 12.5, or 2025-01-31 09:30:00"
    )


def _refuse_date_serials(column: Column, times: Sequence[float]) -> None:
    """Spreadsheets count days from 1900, which read as seconds would squeeze a day into one."""
    first, last = min(times), max(times)
    finer_than_a_clock = any(re.search(r"[.,]\d{4}", cell) for cell in column.cells[:100])
    if SERIALS[0] < first <= last < SERIALS[1] and last - first < 93 and finer_than_a_clock:
        raise column.error(
            0, "looks like a spreadsheet's date number; format the column as 2025-01-31 09:30:00"
        )


def _day_comes_first(column: Column) -> bool:
    pairs = {}
    for index, cell in enumerate(column.cells):
        if match := DAY_AND_MONTH.match(cell):
            pairs[int(match[1]), int(match[2])] = index
    day_first, month_first = (any(pair[at] > 12 for pair in pairs) for at in (0, 1))
    if len(pairs) > 1 and day_first == month_first:  # Within one day, the order changes nothing.
        raise column.error(
            max(pairs.values()), "could have its day or month first; write 2025-01-31"
        )
    return day_first
