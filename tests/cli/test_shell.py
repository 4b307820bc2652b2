import os
import pty
import re
import select
import subprocess
import sys
import time
from pathlib import Path

from commands import millpond


def test_piped_statements_go_on_after_an_error():
    Path("t.csv").write_text("a\n1\n")
    script = (
        "CREATE TABLE u AS\nSELECT a, ';\n' AS s FROM t; -- done;\nSELECT nosuch;\nSELECT a,\n length(s) AS n FROM u"
    )
    run = millpond("shell", "--table", "t=t.csv", "--database", "w.duckdb", "--format", "csv", stdin=script)
    assert (run.status, run.out) == (1, "a,n\n1,2\n") and "nosuch" in run.error
    again = millpond("sql", "SELECT name FROM (SHOW TABLES)", "--database", "w.duckdb", "--format", "csv")
    assert again.out == "name\nu\n"


def test_at_the_keyboard(tmp_path):
    pid, terminal = pty.fork()
    if not pid:
        environment = os.environ | {"HOME": str(tmp_path), "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        os.execve(sys.executable, [sys.executable, "-m", "millpond", "shell", "--scratch", "scratch"], environment)

    def typed(keys, until):
        os.write(terminal, keys.encode())
        shown = ""
        while not re.search(until, shown, re.DOTALL):
            assert select.select([terminal], [], [], 30)[0], shown
            shown += os.read(terminal, 4096).decode(errors="replace")

    try:
        typed("", "millpond>")
        typed("CREATE TABLE zebras AS\rSELECT 41 + 1 AS quagga;\r", r" s\).*millpond>")
        typed("FROM zeb\t", "ras")
        typed(";\r", r"quagga.*42.* s\).*millpond>")
        typed("SELECT sum(hash(range)) FROM range(1e13::BIGINT);\r", ";")
        time.sleep(1)
        typed("\x03", "cancelled.*millpond>")
        typed("SELECT nosuch;\r", "not found.*millpond>")
        typed("SELECT quagga * 2 FROM zebras;\r", "84.*millpond>")
        os.write(terminal, b"\x04")
        assert os.waitpid(pid, 0)[1] == 0
    finally:
        os.close(terminal)
    assert "+FROM zebras;" in (tmp_path / ".millpond_history").read_text()
    assert not list(Path("scratch").iterdir())


def test_jobs_are_trimmed_by_size_and_by_age():
    def jobs(*arguments):
        command = [sys.executable, "-m", "millpond", "jobs", "--job-root", "jobs", *arguments]
        return subprocess.run(command, capture_output=True, text=True).stdout

    for name in ("old", "new"):
        millpond("sql", "FROM range(9)", "-o", f"{name}.csv", "--job-root", "jobs", "--job-id", name)
    size = sum(path.stat().st_size for path in Path("jobs").rglob("*") if path.is_file() and "new" in str(path))
    assert jobs("trim", "--older-than", "1h") == ""
    assert jobs("trim", "--max-size", str(size + 10)) == "removed old\n"
    assert jobs("trim", "--older-than", "0s") == "removed new\n"
