"""Random queries, each with just one right answer: every order that can be seen ends in a unique column."""

import random

from generator.tables import WEIGHTED_NAMES

# Expressions over alias `{t}`, in families whose members can be compared with each other.
_KEYS = [
    ["{t}.k", "{t}.n", "{t}.c", "{t}.id", "{t}.n % 5", "{t}.k::HUGEINT * 3", "{t}.m", "{t}.x", "{t}.p.u"],
    ["{t}.c", "{t}.id"],
    ["{t}.f", "{t}.x", "{t}.k", "{t}.f::FLOAT"],
    ["{t}.s", "upper({t}.s)", "{t}.p.v"],
    ["{t}.d", "{t}.d::TIMESTAMP", "{t}.d + 1"],
    ["{t}.b", "{t}.k > 0"],
    ["{t}.l"],
    ["{t}.p"],
    ["({t}.k % 2 = 0)::VARCHAR::ENUM('true', 'false')"],
    ["md5({t}.s)::UUID"],
]
# Equal values of these can be spelled differently, so they are compared but never shown.
_HIDDEN_KEYS = ["{t}.s COLLATE NOCASE", "to_days({t}.k * 30) + to_months(({t}.n % 2)::INTEGER)"]
_NUMBERS = ["{t}.k", "{t}.n", "{t}.m", "{t}.x", "{t}.c"]
_WHOLE = ["{t}.k", "{t}.n", "{t}.c", "{t}.d"]
_ORDERED = [*_NUMBERS, "{t}.s", "{t}.d"]
_ANY = [*_ORDERED, "{t}.b", "{t}.l", "{t}.p"]
_TESTS = [
    "{t}.k > 0",
    "{t}.n < 10",
    "{t}.s LIKE 'a%'",
    "{t}.b",
    "{t}.d IS NOT NULL",
    "{t}.k IN (1, 2, 4)",
    "{t}.id % 2 = 0",
]
_COLUMNS = ["id", "k", "n", "c", "f", "x", "m", "s", "d", "b", "l", "p"]
_FRAMES = [
    "ROWS UNBOUNDED PRECEDING",
    "ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
    "ROWS BETWEEN 3 PRECEDING AND 2 FOLLOWING",
    "ROWS BETWEEN 70 PRECEDING AND 1 PRECEDING",
    "ROWS BETWEEN 1 FOLLOWING AND 4 FOLLOWING",
    "ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING",
    "ROWS BETWEEN UNBOUNDED PRECEDING AND 2 FOLLOWING",
    "ROWS BETWEEN 2 PRECEDING AND UNBOUNDED FOLLOWING",
    "ROWS BETWEEN 3 FOLLOWING AND UNBOUNDED FOLLOWING",
    "ROWS BETWEEN 2 PRECEDING AND 2 FOLLOWING EXCLUDE CURRENT ROW",
    "",
]
_PEER_FRAMES = [
    "",
    "RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    "RANGE BETWEEN 3 PRECEDING AND CURRENT ROW",
    "RANGE BETWEEN 2 PRECEDING AND 5 FOLLOWING",
    "RANGE BETWEEN CURRENT ROW AND CURRENT ROW",
    "GROUPS BETWEEN 1 PRECEDING AND CURRENT ROW",
    "GROUPS UNBOUNDED PRECEDING",
    "GROUPS BETWEEN 2 PRECEDING AND 1 FOLLOWING EXCLUDE GROUP",
    "GROUPS BETWEEN 1 FOLLOWING AND 3 FOLLOWING",
    "GROUPS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING",
    "RANGE BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING",
    "RANGE BETWEEN UNBOUNDED PRECEDING AND 1 FOLLOWING",
    "RANGE BETWEEN 2 PRECEDING AND UNBOUNDED FOLLOWING",
    "RANGE BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING",
]


def generate(seed):
    """A query, and whether its row order is part of the answer."""
    return _Generator(seed).query()


class _Generator:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.pick = self.chance.choice

    def maybe(self, probability=0.5):
        return self.chance.random() < probability

    def some(self, make, most):
        return [make() for _ in range(self.chance.randint(1, most))]

    def of(self, options, alias="t"):
        return self.pick(options).format(t=alias)

    def key(self, alias="t", hidden=False):
        return self.of(_HIDDEN_KEYS if hidden and self.maybe(0.15) else self.pick(_KEYS), alias)

    def order(self, alias="t", unique=True):
        is_whole = self.maybe(0.2)  # such an order is packed, or is the input's own
        keys = self.some(lambda: self.of(_WHOLE, alias) if is_whole else self.key(alias, hidden=True), 2)
        keys += [f"{alias}.id"] * unique
        return ", ".join(key + self.direction() for key in keys)

    def direction(self):
        return self.pick(["", " DESC"]) + self.pick(["", " NULLS FIRST"])

    def table(self, depth=1):
        """Something with the tables' columns, whose `id` is still unique."""
        if depth == 0 or self.maybe(0.65):
            return self.pick(WEIGHTED_NAMES)
        rows, other = self.table(depth - 1), self.table(depth - 1)
        return self.pick(
            [
                lambda: f"(FROM {rows} t WHERE {self.of(_TESTS)})",
                lambda: f"(FROM {rows} t ORDER BY {self.order()} LIMIT {self.pick([5, 90])})",
                lambda: (
                    f"(SELECT t.* FROM {rows} t {self.pick(['SEMI', 'ANTI'])} JOIN {other} u ON {self.condition()})"
                ),
                lambda: f"(FROM {rows} UNION ALL SELECT * REPLACE (id + 1000 AS id) FROM {other})",
                lambda: f"(FROM {rows} t QUALIFY row_number() OVER (PARTITION BY {self.key()} ORDER BY id) <= 3)",
                lambda: f"(SELECT * REPLACE (count(*) OVER (PARTITION BY {self.key()}) AS n) FROM {rows} t)",
            ]
        )()

    def condition(self):
        def equality():
            family = _HIDDEN_KEYS[self.chance.randrange(2) :][:1] if self.maybe(0.1) else self.pick(_KEYS)
            return f"({self.of(family)}) {self.pick(['=', '=', 'IS NOT DISTINCT FROM'])} ({self.of(family, 'u')})"

        def inequality():
            return f"{self.of(_NUMBERS)} {self.pick(['<', '>=', '<>'])} {self.of(_NUMBERS, 'u')}"

        terms = self.some(equality, 2) if self.maybe(0.85) else [inequality(), "t.id + u.id < 40"][: self.pick([1, 2])]
        return " AND ".join(terms + [inequality()] * self.maybe(0.25) + [self.of(_TESTS, "u")] * self.maybe(0.1))

    def aggregate_call(self):
        number, value, anything = self.of(_NUMBERS), self.of(_ORDERED), self.of(_ANY)
        fraction = self.pick([0, 0.1, 0.25, 0.3, 0.5, 0.9, 1, "[0.1, 0.5, 0.75]"])
        call = self.pick(
            [
                "count(*)",
                f"count({anything})",
                f"{self.pick(['sum', 'avg'])}({number})",
                f"{self.pick(['min', 'max'])}({anything})",
                f"{self.pick(['stddev', 'var_pop', 'fsum'])}({number})",
                f"covar_pop({number}, t.x)",
                f"{self.pick(['bool_and', 'bool_or', 'count_if'])}(t.b)",
                f"{self.pick(['bit_xor', 'bit_and'])}(t.n)",
                f"{self.pick(['arg_min', 'arg_max', 'arg_max_null'])}({anything}, t.id)",
                f"count(DISTINCT {self.key(hidden=True)})",
                f"{self.pick(['sum', 'avg', 'median'])}(DISTINCT {number})",
                f"{self.pick(['first', 'last', 'list'])}({anything} ORDER BY {self.order()})",
                f"list(DISTINCT {value} ORDER BY {value})",
                f"string_agg(t.s, '|' ORDER BY {self.order()})",
                f"median({value})",
                f"mad({self.of([*_NUMBERS, '{t}.d'])})",
                f"quantile_disc({value}, {fraction})",
                f"quantile_cont({self.of([*_NUMBERS, '{t}.d'])}, {fraction})",
                f"percentile_{self.pick(['cont', 'disc'])}({fraction}) WITHIN GROUP (ORDER BY {number} DESC)",
                f"entropy({value})",
                f"histogram({self.of(['{t}.k', '{t}.s'])})",
                f"max({number}, 2)",
            ]
        )
        return call + f" FILTER ({self.of(_TESTS)})" * self.maybe(0.15)

    def window_call(self, partition):
        number, anything = self.of(_NUMBERS), self.of(_ANY)
        running = f"{self.pick(['sum', 'avg', 'min', 'max', 'count'])}({number})"
        if self.maybe(0.35):
            running = self.pick(
                [
                    f"{self.pick(['stddev', 'var_pop', 'fsum'])}({number})",
                    f"{self.pick(['covar_pop', 'regr_count'])}({number}, t.x)",
                    f"{self.pick(['arg_min', 'arg_max_null'])}({anything}, t.id)",
                    f"avg({self.of(['{t}.d::TIMESTAMP', 'to_hours({t}.n)'])})",
                    f"count(DISTINCT {self.key(hidden=True)})",
                    f"{self.pick(['sum', 'avg'])}(DISTINCT {number})",
                ]
            )
        running += f" FILTER ({self.of(_TESTS)})" * self.maybe(0.15)
        nulls = self.pick(["", " IGNORE NULLS"])
        call, rest = self.pick(
            [
                (self.pick(["row_number()", "ntile(4)", "ntile(500)"]), f"ORDER BY {self.order()}"),
                (self.pick(["rank()", "dense_rank()", "percent_rank()", "cume_dist()"]), f"ORDER BY {self.order(unique=False)}"),
                (f"{self.pick(['lag', 'lead'])}({anything}, {self.pick([1, 2, 45, -1])}{nulls})", f"ORDER BY {self.order()}"),
                (running, f"ORDER BY {self.order()} {self.pick(_FRAMES)}"),
                (running, f"ORDER BY {self.of(_NUMBERS)}{self.direction()} {self.pick(_PEER_FRAMES)}"),
                (self.pick([running, f"median({number})", f"count(DISTINCT {anything})"]), ""),
                (f"{self.pick(['first', 'last'])}_value({anything}{nulls})", f"ORDER BY {self.order()} {self.pick(_FRAMES)}"),
                (f"nth_value({anything}, 3{nulls})", f"ORDER BY {self.order()} {self.pick(_FRAMES)}"),
                (self.pick([f"list({number})", f"stddev({number})"]), f"ORDER BY {self.order()} {self.pick(_FRAMES)}"),
            ]
        )  # fmt: skip
        return f"{call} OVER ({partition} {rest})"

    def query(self):
        kinds = [self.aggregate, self.window, self.join] * 3 + [self.subquery, self.sort, self.first_places] * 2
        kinds += [self.collected, self.narrowed_join] * 2
        kind = self.pick(
            [*kinds, self.sets, self.asof, self.explode, self.shared, self.distinct, self.pivot, self.sample]
        )
        return kind(), kind == self.sort

    def aggregate(self):
        keys = list(dict.fromkeys(self.some(self.key, 2))) if self.maybe(0.7) else []
        items, groups = keys + self.some(self.aggregate_call, 3), ", ".join(keys) or "()"
        if keys and self.maybe(0.2):
            groups, items = f"{self.pick(['ROLLUP', 'CUBE'])} ({groups})", [*items, f"GROUPING({groups})"]
        elif keys and self.maybe(0.1):
            groups += ", " + self.of(_HIDDEN_KEYS)
        joined = f" {self.pick(['', 'LEFT'])} JOIN {self.pick(['dense', 'single'])} u ON t.id = u.id" * self.maybe(0.2)
        having = " HAVING count(*) > 1" * self.maybe(0.15)
        return f"SELECT {', '.join(items)} FROM {self.table()} t{joined} GROUP BY {groups}{having}"

    def window(self):
        partition = f"PARTITION BY {', '.join(self.some(lambda: self.key(hidden=True), 2))}" if self.maybe(0.4) else ""
        shown = "*" if self.maybe(0.25) else "id"  # wide columns are fetched last
        return f"SELECT {shown}, {', '.join(self.some(lambda: self.window_call(partition), 2))} FROM {self.table()} t"

    def first_places(self):
        partition = ", ".join(self.some(lambda: self.key(hidden=True), 2))
        function = self.pick(["row_number", "row_number", "rank", "dense_rank"])
        order = self.order(unique=function == "row_number")
        shown, test = self.pick(["*", "id, s"]), self.pick(["= 1", "= 1", "<= 2", "< 4", "= 2", "BETWEEN 2 AND 3"])
        rows = f"{self.table()} t" + f" WHERE {self.of(_TESTS)}" * self.maybe(0.3)
        placed = f"SELECT {shown}, {function}() OVER (PARTITION BY {partition} ORDER BY {order}) AS place FROM {rows}"
        placed += f" QUALIFY place {test}"
        return self.pick([placed, placed, f"SELECT u.id, t.s, place FROM ({placed}) t JOIN plain u ON t.id = u.n"])

    def collected(self):
        """Aggregates that keep their values, over many groups."""
        order = f"ORDER BY {self.order()}"

        def one():
            value, few = self.of(_ORDERED), self.of(["{t}.k", "{t}.s", "{t}.b", "{t}.d"])
            only = f" FILTER ({self.of(_TESTS)})" * self.maybe(0.3)
            return self.pick(
                [
                    f"list({self.of([*_ANY, '{t}.f'])} {order})",
                    f"list({{'a b': {value}, 'l': t.l}} {order})",
                    f"string_agg(t.s{self.pick(['', ', $$;$$'])} {order})",
                    f"list_sort(list({value}))",
                    f"median({self.of([*_ORDERED, '{t}.f'])})",
                    f"quantile_{self.pick(['disc', 'cont'])}({self.of(_NUMBERS)}, {self.pick([0.3, [0.1, 0.9]])})",
                    f"{self.pick(['sum', 'avg', 'min', 'count', 'entropy', 'stddev'])}({self.of(_NUMBERS)})",
                    "count(*)",
                    f"list(DISTINCT {few} ORDER BY {few}){only}",
                    f"count(DISTINCT {few}){only}",
                ]
            )

        keys = ", ".join(dict.fromkeys([self.of(["{t}.n", "{t}.c", "{t}.d", "{t}.m"]), *self.some(self.key, 1)][: self.pick([1, 2])]))  # fmt: skip
        return f"SELECT {keys}, {', '.join(self.some(one, 3))} FROM {self.table()} t GROUP BY {keys}"

    def join(self):
        kind = self.pick(["INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"])
        shown = f"t.id, t.{self.pick(_COLUMNS)}" + f", u.id, u.{self.pick(_COLUMNS)}" * (kind not in ("SEMI", "ANTI"))
        tables = f"{self.table()} t {kind} JOIN {self.table()} u ON {self.condition()}"
        if kind not in ("SEMI", "ANTI") and self.maybe(0.3):
            key = f"{self.pick('tu')}.{self.pick(['id', 'c', 'k'])}"
            return f"SELECT {key}, count(*), max(u.s), list(t.id ORDER BY t.id)[:3] FROM {tables} GROUP BY 1"
        return f"SELECT {shown} FROM {tables}"

    def narrowed_join(self):
        """Few rows joined to an aggregate, a window or a join, on a key that may or may not pass through it."""
        key, other = self.pick("knsdfmc"), self.pick("knsd")
        kind = self.pick(["INNER", "LEFT", "RIGHT", "FULL"])
        large = self.pick(
            [
                f"SELECT {key} AS g, {self.aggregate_call()} FROM {self.table()} t GROUP BY g, {self.key()}",
                f"SELECT {key} AS g, count(*) FROM {self.table()} t GROUP BY {self.pick(['', 'ROLLUP'])} (g, id)",
                f"SELECT {key} AS g, {self.window_call(f'PARTITION BY {self.pick([key, other])}')} FROM {self.table()} t",
                f"SELECT {self.pick('tu')}.{key} AS g, t.id FROM {self.table()} t {kind} JOIN plain u ON {self.condition()}",
                f"SELECT t.{key} AS g, u.id FROM {self.table()} t {kind} JOIN {self.table()} u ON t.{key} = u.{key}",
            ]
        )
        few = self.pick(["single", "(FROM sparse WHERE id = 7)", "(FROM plain WHERE id IN (3, 4, 90))"])
        sides = self.chance.sample([f"({large}) a", f"(SELECT id AS i, {key} AS h FROM {few}) b"], 2)
        join = self.pick(["INNER", "INNER", "LEFT", "RIGHT", "SEMI", "ANTI"])
        return f"FROM {sides[0]} {join} JOIN {sides[1]} ON g {self.pick(['=', 'IS NOT DISTINCT FROM'])} h"

    def subquery(self):
        family, inner = self.pick(_KEYS), f"FROM {self.table()} u"
        correlated = f" WHERE {self.condition()}"
        test = self.pick(
            [
                f"({self.of(family)}) IN (SELECT {self.of(family, 'u')} {inner}{correlated * self.maybe(0.3)})",
                f"(t.k, t.s) IN (SELECT u.k, u.s {inner})",
                f"EXISTS ({inner}{correlated})",
                f"{self.of(_NUMBERS)} > {self.pick(['ANY', 'ALL'])} (SELECT u.n {inner}{correlated * self.maybe(0.3)})",
                f"t.n < (SELECT {self.pick(['avg(u.n)', 'count(*)'])} {inner}{correlated * self.maybe(0.7)})",
                f"t.k = (SELECT u.k {inner} WHERE u.id = t.n)",
            ]
        )
        negated = self.pick(["", "NOT "])
        if self.maybe():
            return f"SELECT id, {negated}({test}) AS found FROM {self.table()} t"
        return f"SELECT id FROM {self.table()} t WHERE {negated}({test})"

    def sort(self):
        limit = self.pick(["", "", "LIMIT 7", "LIMIT 100 OFFSET 13", "OFFSET 50", "LIMIT 0"])
        if self.maybe(0.15):  # a plain scan keeps its order too
            return f"FROM {self.pick(WEIGHTED_NAMES)} t WHERE {self.of(_TESTS)} {limit}"
        if self.maybe(0.25):  # ties cannot be seen where only the key is shown
            return f"SELECT {self.of(_ORDERED)} FROM {self.table()} t ORDER BY 1 {self.pick(['', 'DESC'])} {limit}"
        shown = "id, repeat(s, 40), md5(s)" if self.maybe(0.2) else "*"  # wide columns are computed last
        return f"SELECT {shown} FROM {self.table()} t ORDER BY {self.order()} {limit}"

    def sets(self):
        families, is_collated = self.some(lambda: self.pick(_KEYS), 2), self.maybe(0.35)
        if is_collated:
            families = [["{t}.s COLLATE NOCASE", "upper({t}.s) COLLATE NOCASE", "{t}.s"], *families[1:]]
        sides = (f"SELECT {', '.join(self.of(f) for f in families)} FROM {self.table()} t" for _ in range(2))
        rows = f" {self.pick(['UNION', 'EXCEPT', 'INTERSECT'])}{self.pick(['', ' ALL'])} ".join(sides)
        return f"SELECT * REPLACE (lower(s) AS s) FROM ({rows}) AS r(s)" if is_collated else rows

    def sample(self):
        """Which rows are drawn is open, but not how many, nor that none is drawn twice or made up."""
        size = self.pick([f"reservoir({n})" for n in (0, 7, 100, "30%")] + ["bernoulli(100%)", "system(0%)"])
        seed, rows = self.pick(["", " REPEATABLE (7)"]), self.table()
        return (
            f"WITH w AS MATERIALIZED (FROM {rows} USING SAMPLE {size}{seed}) SELECT count(*), count(DISTINCT t.id), "
            f"(SELECT count(*) FROM w SEMI JOIN {rows} u ON w.id = u.id AND w.s IS NOT DISTINCT FROM u.s) FROM w t"
        )

    def asof(self):
        time, key = self.pick(["n", "d", "x", "c"]), self.pick(["k", "s", "b", None])
        unique = f"(FROM {self.table()} QUALIFY row_number() OVER (PARTITION BY {time}, {key or 1} ORDER BY id) = 1)"
        condition = f"t.{key} = u.{key} AND " * bool(key) + f"t.{time} {self.pick(['>=', '>', '<=', '<'])} u.{time}"
        return f"SELECT t.id, u.id, u.l FROM {self.table()} t ASOF {self.pick(['', 'LEFT'])} JOIN {unique} u ON {condition}"

    def explode(self):
        rows = self.pick(
            [
                f"SELECT id, unnest(l) AS e FROM {self.table()}",
                f"SELECT unnest(string_split(s, ' ')) AS id, unnest(l) AS e FROM {self.table()}",
                f"SELECT id, e FROM {self.table()} t, unnest(t.l) AS u(e)",
                f"SELECT id, e FROM {self.table()} t, range(t.k) AS u(e)",
                f"SELECT id, e FROM (UNPIVOT (SELECT id, n, c FROM {self.table()}) ON n, c INTO NAME what VALUE e)",
            ]
        )
        return self.pick([rows, f"SELECT e, count(*), count(DISTINCT id) FROM ({rows}) GROUP BY e"])

    def shared(self):
        grouped = (
            f"SELECT {self.key()} AS g, {self.pick(['count(*)', 'max(n)', 'median(m)'])} AS v FROM {self.table()} t"
        )
        reader = self.pick(
            [
                "FROM w t JOIN w u ON t.v = u.v",
                "FROM w WHERE v >= (SELECT avg(v) FROM w)",
                "FROM w WHERE v > 2 UNION ALL FROM w",
            ]
        )
        return f"WITH w AS {self.pick(['', 'MATERIALIZED'])} ({grouped} GROUP BY 1) {reader}"

    def distinct(self):
        if self.maybe(0.3):
            rows = f"{self.table()} t" + f" WHERE {self.of(_TESTS)}" * self.maybe(0.3)
            return f"SELECT {self.pick('ksb')}, count(DISTINCT {self.key(hidden=True)}) FROM {rows} GROUP BY 1"
        if self.maybe():
            return f"SELECT DISTINCT {', '.join(self.some(self.key, 3))} FROM {self.table()} t"
        shown = self.pick(["id, l", "*"])
        return f"SELECT DISTINCT ON ({self.key(hidden=True)}) {shown} FROM {self.table()} t ORDER BY {self.order()}"

    def pivot(self):
        on, using = (
            self.pick(["k", "b", "k, b", "n % 3", "n % 12", "s || b"]),
            self.pick(["sum(m)", "count(*)", "max(s), avg(x)"]),
        )
        return f"PIVOT {self.table()} ON {on} USING {using} GROUP BY {self.pick(['s', 'c', 'd'])}"
