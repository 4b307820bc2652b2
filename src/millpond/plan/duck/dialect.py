"""The settings that make DuckDB's exported plan readable, and its built-in functions by kind."""

from millpond.records import dataclass

#: These bake file statistics into the plan, or emit shapes that hide what can be split, or cannot be exported.
PLANNING = {
    "disabled_optimizers": ",".join(
        (
            *("statistics_propagation", "compressed_materialization", "late_materialization", "row_group_pruner"),
            *("join_filter_pushdown", "partial_aggregate_pushdown", "grouping_sets", "in_clause", "type_pushdown"),
            *("scalar_fn_pushdown", "distinct_aggregate_rewrite", "window_self_join", "top_n_window_elimination"),
            *("partitioned_execution", "sampling_pushdown"),
        )
    ),
    # Past this many values a pivot becomes lists searched once per output column, which is slow as SQL.
    "pivot_filter_threshold": "1000000",
}

#: A piece's joins are already ordered, and their sides chosen from sizes that DuckDB cannot see. And what was sorted
#: in one stage is merely read in the next.
RUNNING = {"disabled_optimizers": "join_order,build_side_probe_side", "preserve_insertion_order": "true"}

#: DuckDB weighs its progress by sizes that it estimates only while it orders joins. A piece with none can allow that.
COUNTING_PROGRESS = {"disabled_optimizers": "build_side_probe_side"}

#: With one thread and none for reading, DuckDB 2.0.1 waits for ever in a recursion whose step scans a Parquet file.
RECURSING = {"async_threads": "1"}

#: The planner's questions about files are written for DuckDB's defaults, whatever the session has set.
ASKING = {
    "default_collation": "",
    "default_order": "ASCENDING",
    "default_null_order": "NULLS_LAST",
    "integer_division": "false",
    "ieee_floating_point_ops": "true",
}


@dataclass(frozen=True)
class FunctionKinds:
    aggregates: frozenset[str]
    volatile: frozenset[str]


FUNCTIONS_QUERY = """
SELECT list(DISTINCT function_name) FILTER (function_type = 'aggregate'),
       list(DISTINCT function_name) FILTER (stability = 'VOLATILE' AND function_name <> 'error')
FROM system.main.duckdb_functions()
"""

SHADOWED_QUERY = """
SELECT system.main.lower(function_name) FROM system.main.duckdb_functions()
GROUP BY 1 HAVING system.main.count(DISTINCT internal) = 2
"""

#: The answer to `FUNCTIONS_QUERY` with no extension loaded, which takes DuckDB 60 ms to give.
BUILT_IN = FunctionKinds(
    frozenset(
        """
        any_value approx_count_distinct approx_quantile approx_top_k arbitrary arg_max arg_max_null arg_max_nulls_last
        arg_min arg_min_null arg_min_nulls_last argmax argmin array_agg avg bit_and bit_or bit_xor bitstring_agg
        bool_and bool_or combine_aggr corr count count_if count_star countif covar_pop covar_samp decimal_average
        entropy favg first fsum group_concat histogram histogram_exact kahan_sum kurtosis kurtosis_pop last list listagg
        lttb mad max max_by mean median min min_by mode product quantile quantile_cont quantile_disc regr_avgx regr_avgy
        regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy reservoir_quantile sem skewness stddev
        stddev_pop stddev_samp string_agg sum sum_no_overflow sumkahan var_pop var_samp variance variant_group_object
        """.split()  # noqa: SIM905
    ),
    frozenset(
        """
        current_connection_id current_query current_query_id current_transaction_id currval gen_random_uuid nextval
        random setseed setval sleep_ms stats uuid uuidv4 uuidv7 vector_type write_log
        """.split()  # noqa: SIM905
    ),
)
