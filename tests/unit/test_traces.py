import pytest

from celery_qrot.simulation import traces
from celery_qrot.simulation.traces import TraceError, read_trace

HEADER = "enqueued_at,task,duration\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "trace.csv").write_bytes(text.encode(encoding))
        jobs = read_trace(tmp_path / "trace.csv")
        return [(job.enqueued_at - jobs[0].enqueued_at, job.task, job.duration) for job in jobs]

    return read


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "0,a,1.5\n90,b,2\n",
        HEADER + "90,b,2\n0,a,1.5",
        "\ufeffEnqueued At;TASK;Duration\r\n0;a;1,5\r\n;;\r\n90;b;2\r\n",
        "Jobs in May\n\nid\tduration\ttask\tenqueued_at\n1\t1.5\ta\t10\n\n2\t2\tb\t100\n",
        HEADER + "2025-01-31 23:59:00,a,0:00:01.5\n2025-02-01T00:00:30,b,0:00:02\n",
        HEADER + "2025-01-31T10:00:00Z,a,1.5\n2025-01-31 11:01:30+01,b,2\n",
        HEADER + "31/01/2025 23:59:00,a,1.5\n01/02/2025 00:00:30,b,2\n",
        HEADER + "1/31/2025 11:59:00 PM,a,1.5\n2/1/2025 12:00:30 AM,b,2\n",
        HEADER + '"1,000.0",a,1.5\n"1,090.0",b,2\n',
        " enqueued_at | task | duration\n---+---+---\n  0 | a | 1.5\n 90 | b | 2\n(2 rows)\n",
        "+--+\n| enqueued_at | task | duration |\n+--+\n| 0 | a | 1.5 |\n| 90 | b | 2 |\n+--+\n",
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(read, text):
    assert read(text) == [(0, "a", 1.5), (90, "b", 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "No column is named enqueued_at"),
        ("enqueued_at,task\n0,a\n", "No column is named duration"),
        (HEADER, "no jobs"),
        (HEADER + "0,a,1\n\n1,b,soon\n", "Line 4: duration is 'soon'"),
        (HEADER + "0,a,1\n1,b,\n", "Line 3: duration is ''"),
        (HEADER + "0,a,-1\n", "Line 2: duration"),
        (HEADER + "0,a,nan\n", "Line 2: duration"),
        (HEADER + "0,,1\n", "Line 2: task"),
        (HEADER + "0,a\n", "Line 2: 2 values for 3 columns"),
        (HEADER + "0,a,1,5\n", "Line 2: 4 values for 3 columns"),
        (HEADER + '0,a,"1,500"\n', "thousands or decimals"),
        (HEADER + "01/02/2025 10:00,a,1\n02/02/2025 10:00,a,1\n", "day or month first"),
        (HEADER + "2025-01-31 10:00Z,a,1\n2025-01-31 10:00,a,1\n", "Line 3: enqueued_at"),
        (HEADER + "0,a,1\n1,a,1\n1700000000,a,1\n", "Line 4: .* longer than 92 days"),
        ("enqueued_at,task,duration,Task\n0,a,1,b\n", "two columns are named task"),
    ],
)
def test_a_bad_trace_gets_a_message_naming_the_line_and_cause(read, text, message):
    with pytest.raises(TraceError, match=message):
        read(text)


def test_another_encoding_is_named(read):
    with pytest.raises(TraceError, match="UTF-8"):
        read(HEADER + "0,a,1\n", "utf-16")


def test_too_many_jobs_are_refused(read, monkeypatch):
    monkeypatch.setattr(traces, "MOST_JOBS", 2)
    with pytest.raises(TraceError, match="more than 2 jobs"):
        read(HEADER + "0,a,1\n" * 3)


def test_spreadsheet_date_numbers_are_not_read_as_seconds(tmp_path):
    (path := tmp_path / "trace.csv").write_text(
        "enqueued_at,task,duration\n46095.3750231481,a,1\n46095.3750347222,a,1\n"
    )
    with pytest.raises(TraceError, match="spreadsheet's date number"):
        read_trace(path)
