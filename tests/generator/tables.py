"""The tables. All have the same columns, and `id` is unique in each."""

import random

# Each column's name, and SQL for it from a row number `i` and a pseudo-random number `{r}`.
_VALUES = {
    "k": "({r} % 7)::INTEGER - 2",
    "n": "({r} % 60)::BIGINT - 20",
    "c": "(i // 3)::BIGINT",
    "f": "['0.0', '-0.0', 'nan', 'inf', '-inf', '1.5', '-2.25', '3', '1e3'][({r} % 9)::INTEGER + 1]::DOUBLE",
    "x": "({r} % 400)::DOUBLE / 8 - 10",
    "m": "(({r} % 2000)::INTEGER / 100 - 5)::DECIMAL(9, 2)",
    "s": "['', 'a', 'A', 'b', 'é', 'it''s', 'a long string, past twelve bytes', 'B', 'ab'][({r} % 9)::INTEGER + 1]",
    "d": "DATE '2020-01-25' + ({r} % 45)::INTEGER",
    "b": "{r} % 3 = 0",
    "l": "list_transform(range(({r} % 4)::BIGINT), lambda e: nullif((e + i) % 4, 3))",
    "p": "{{'u': ({r} % 3)::INTEGER, 'v': nullif(({r} % 4)::VARCHAR, '1')}}",
}

# Rows, the share of NULLs in percent, and the share of rows that repeat one hot row.
_SHAPES = {
    "plain": (150, 10, 0),
    "skewed": (180, 5, 85),
    "sparse": (60, 60, 0),
    "dense": (40, 0, 0),
    "nulls": (12, 100, 0),
    "single": (1, 0, 0),
    "empty": (0, 0, 0),
}
WEIGHTED_NAMES = ["plain"] * 6 + ["skewed"] * 4 + ["sparse"] * 3 + ["dense"] * 3 + ["nulls", "single", "empty"]


def create(connection, folder, seed):
    """Write the tables as Parquet, some in several files, and return the script that names them."""
    chance, script = random.Random(seed), []
    for name, (rows, nulls, hot) in _SHAPES.items():
        salt, columns = chance.randrange(1 << 30), ["i::INTEGER AS id"]
        for number, (column, value) in enumerate(_VALUES.items()):
            drawn = f"hash(if(hash(i, {salt}) % 100 < {hot}, -1, i), {salt + number})"
            missing = f"hash(i, {salt - number - 1}) % 100 < {nulls}"
            columns.append(f"CASE WHEN NOT {missing} THEN {value.format(r=drawn)} END AS {column}")
        files = 4 if rows > 100 else 1
        for part in range(files):
            numbers = f"range({rows * part // files}, {rows * (part + 1) // files}) AS numbers(i)"
            connection.execute(f"COPY (SELECT {', '.join(columns)} FROM {numbers}) TO '{folder}/{name}-{part}.parquet'")
        paths = [f"{folder}/{name}-{part}.parquet" for part in range(files)]
        script.append(f"CREATE VIEW {name} AS FROM read_parquet({paths});")
    return "\n".join(script)
