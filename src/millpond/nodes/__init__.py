"""Jobs as graphs of nodes, with the logical API of smallpond 0.15 and limits that hold. `Session.run_plan` runs one."""

from millpond.nodes.base import Node, PerfStats
from millpond.nodes.compute import (
    ArrowBatchNode,
    ArrowComputeNode,
    ArrowStreamNode,
    PandasBatchNode,
    PandasComputeNode,
    PythonScriptNode,
    SqlEngineNode,
)
from millpond.nodes.context import Context, UDFAnyParameters, UDFListType, UDFMapType, UDFStructType, UDFType
from millpond.nodes.datasets import ArrowTableDataSet, CsvDataSet, DataSet, JsonDataSet, PandasDataSet, ParquetDataSet
from millpond.nodes.partitioning import (
    DataSetPartitionNode,
    EvenlyDistributedPartitionNode,
    HashPartitionNode,
    PartitionNode,
    RangePartitionNode,
    RepeatPartitionNode,
    ShuffleNode,
    UserDefinedPartitionNode,
    UserPartitionedDataSourceNode,
)
from millpond.nodes.plan import LogicalPlan
from millpond.nodes.routing import (
    ConsolidateNode,
    DataSinkNode,
    DataSourceNode,
    LimitNode,
    ProjectionNode,
    RootNode,
    UnionNode,
)
from millpond.nodes.runtime import PartitionInfo, RuntimeContext, Task
from millpond.nodes.tasks import (
    ArrowBatchTask,
    ArrowComputeTask,
    ArrowStreamTask,
    PandasBatchTask,
    PandasComputeTask,
    PythonScriptTask,
    SqlEngineTask,
)

KB, MB, GB, TB = (1024**power for power in (1, 2, 3, 4))

__all__ = [
    "GB",
    "KB",
    "MB",
    "TB",
    "ArrowBatchNode",
    "ArrowBatchTask",
    "ArrowComputeNode",
    "ArrowComputeTask",
    "ArrowStreamNode",
    "ArrowStreamTask",
    "ArrowTableDataSet",
    "ConsolidateNode",
    "Context",
    "CsvDataSet",
    "DataSet",
    "DataSetPartitionNode",
    "DataSinkNode",
    "DataSourceNode",
    "EvenlyDistributedPartitionNode",
    "HashPartitionNode",
    "JsonDataSet",
    "LimitNode",
    "LogicalPlan",
    "Node",
    "PandasBatchNode",
    "PandasBatchTask",
    "PandasComputeNode",
    "PandasComputeTask",
    "PandasDataSet",
    "ParquetDataSet",
    "PartitionInfo",
    "PartitionNode",
    "PerfStats",
    "ProjectionNode",
    "PythonScriptNode",
    "PythonScriptTask",
    "RangePartitionNode",
    "RepeatPartitionNode",
    "RootNode",
    "RuntimeContext",
    "ShuffleNode",
    "SqlEngineNode",
    "SqlEngineTask",
    "Task",
    "UDFAnyParameters",
    "UDFListType",
    "UDFMapType",
    "UDFStructType",
    "UDFType",
    "UnionNode",
    "UserDefinedPartitionNode",
    "UserPartitionedDataSourceNode",
]
