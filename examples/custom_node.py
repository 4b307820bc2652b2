"""A node of one's own, with a limit that holds and a figure from each of its tasks."""

import pyarrow as pa
import pyarrow.compute as pc

import millpond as mp
from millpond.nodes import ArrowComputeNode, ArrowTableDataSet, Context, DataSourceNode, HashPartitionNode, LogicalPlan


class ShareOfShop(ArrowComputeNode):
    """Each sale's share of its shop's total. It needs all of a shop's rows in one partition."""

    def __init__(self, ctx, sales, digits):
        super().__init__(ctx, (sales,), memory_limit="200MB")
        self.digits = digits

    def process(self, runtime_ctx, input_tables):
        (sales,) = input_tables
        totals = sales.group_by("shop").aggregate([("amount", "sum")])
        runtime_ctx.task.perf_metrics["shops"] = totals.num_rows
        total = totals["amount_sum"].take(pc.index_in(sales["shop"], totals["shop"].combine_chunks()))
        return sales.append_column("share", pc.round(pc.divide(sales["amount"], total), self.digits))


ctx = Context()
table = pa.table({"shop": [n % 6 for n in range(24)], "amount": [float(n) for n in range(24)]})
source = DataSourceNode(ctx, ArrowTableDataSet(table))
by_shop = HashPartitionNode(ctx, (source,), npartitions=3, hash_columns=["shop"], drop_partition_column=True)
shares = ShareOfShop(ctx, by_shop, digits=3)

with mp.Session(memory_limit="1GiB") as session:
    result = session.run_plan(LogicalPlan(ctx, shares))
    print("largest share:", result.sort("share", descending=True).take(1)[0])
print("tasks:", shares.get_perf_stats("shops").cnt, "shops:", shares.get_perf_stats("shops").total)
