"""What a table must survive, wherever it lies."""

import json
import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from lakes import command, run

ROWS = "SELECT range AS id, (range % 4)::INTEGER AS k, 'v' || range AS text FROM range({})"
UPSERT = "MERGE INTO t USING (VALUES ({}, 0, 'm')) AS s(id, k, text) USING (id) WHEN MATCHED THEN UPDATE SET text = s.text WHEN NOT MATCHED THEN INSERT"


def two_writers(anywhere, new_session):
    sessions = new_session(), new_session()

    def write(number):
        for turn in range(3):
            anywhere.write(sessions[number].sql(f"SELECT {number * 10 + turn} AS id, 0 AS k, 'a' AS text"), append=True)
            sessions[number].sql(UPSERT.format(100 + number * 10 + turn), t=anywhere.read(sessions[number]))

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, (0, 1)))
    assert sorted(anywhere.rows()["id"].to_pylist()) == [0, 1, 2, 10, 11, 12, 100, 101, 102, 110, 111, 112]


def killed_jobs(anywhere, new_session):
    anywhere.write(new_session().sql(ROWS.format(100_000)), partition_by="k")
    chance, kills = random.Random(0), int(os.environ.get("TABLE_KILLS", "2"))

    def update(turn):
        job = "--job-root", "jobs", "--job-id", f"j{turn}"
        return "--table", f"t={anywhere.name}", *job, "--stats", "stats.json", "UPDATE t SET id = id + 1"

    began = time.monotonic()
    run(*update(0))
    seconds = time.monotonic() - began
    for turn in range(1, kills + 1):
        with subprocess.Popen(command(*update(turn))) as process:
            time.sleep(seconds * chance.uniform(0.5, 1.05))
            process.kill()
        assert sorted(anywhere.rows()["id"].to_pylist()) in [list(range(n, n + 100_000)) for n in (turn, turn + 1)]
        run(*update(turn))
        assert sorted(anywhere.rows()["id"].to_pylist()) == list(range(turn + 1, turn + 100_001))
    with open("stats.json") as file:
        assert not json.load(file)["unsplit"]
