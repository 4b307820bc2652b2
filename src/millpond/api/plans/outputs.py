"""The files that a plan leaves behind: those of its named nodes, and of its sinks."""

import contextlib
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from millpond.api.extras import require
from millpond.api.plans.flows import Flow, written
from millpond.engine.writing import staged, translated
from millpond.nodes.datasets import ArrowTableDataSet, DataSet, ParquetDataSet, in_order, merged
from millpond.nodes.routing import DataSinkNode
from millpond.storage.publish import Mode, link
from millpond.tasks import Result

_MANIFEST = ".MANIFEST.txt"


class NamedOutputs:
    """Attempts write elsewhere, and an accepted one's folder is then linked here."""

    def __init__(self, job_id: str) -> None:
        self._job_id = job_id
        #: For each named output, the folders of this run.
        self._accepted: dict[str, set[str]] = {}

    def publish(self, flow: Flow, root: str, name: str, parts: Sequence[Sequence[Result]], *, renames: bool) -> None:
        """The flow's sets are those of the results, and become the published ones."""
        top, sets = f"{root.removeprefix('file://').rstrip('/')}/{name}", []
        with translated(top):
            for dataset, results in zip(flow.as_sets(), parts, strict=True):
                files = [file for result in results for file in self._publish(top, name * renames, result)]
                sets.append(dataset if "://" in top else dataset._of(files))
        flow.sets = sets
        if "://" not in top:
            flow.frame, flow.folders = None, ()

    def _publish(self, top: str, name: str, result: Result) -> list[str]:
        runtime_id, source = f"{self._job_id}.{result.name}", Path(str(result.folder))
        files = {path: path.relative_to(source) for path in files_under(source)}
        if name:
            files = {path: Path(f"{name}-{runtime_id}-{number}.parquet") for number, path in enumerate(files)}
        self._accepted.setdefault(top, set()).add(runtime_id)
        if "://" in top:
            _upload({path: f"{top}/{runtime_id}/{target}" for path, target in files.items()})
        elif not (folder := Path(top, runtime_id)).exists():
            (partial := Path(top, f".{runtime_id}")).mkdir(parents=True, exist_ok=True)
            for path, target in files.items():
                _place(path, partial / target, link)
            partial.rename(folder)
        return [f"{top}/{runtime_id}/{target}" for target in files.values() if not target.name.startswith((".", "_"))]

    def sweep(self) -> None:
        """Remove what earlier runs of the job put under the same names, and this one has done anew."""
        own = re.compile(rf"\.?{re.escape(self._job_id)}(\.\d+){{3}}")
        for top, accepted in self._accepted.items():
            with translated(top):
                remote = _filesystem(top) if "://" in top else None
                for path in remote.ls(top, detail=False) if remote else map(str, Path(top).iterdir()):
                    if own.fullmatch(name := os.path.basename(path.rstrip("/"))) and name not in accepted:
                        remote.rm(path, recursive=True) if remote else shutil.rmtree(path)


def sink(node: DataSinkNode, target: str, inputs: Sequence[Flow]) -> Flow:
    session = inputs[0].session
    state, target = session._live().state, target.removeprefix("file://").rstrip("/")
    if "://" in target:
        files = [file for flow in inputs for file in _files(flow, None)]
        with translated(target):
            remote = _filesystem(target)
            if remote.exists(target) and node.overwrite:
                remote.rm(target, recursive=True)
            names = {Path(file): f"{target}/{_name(number, file)}" for number, file in enumerate(files)}
            _upload(names)
            remote.pipe(f"{target}/{_MANIFEST}", "".join(f"{name}\n" for name in names.values()).encode())
        return _gathered(inputs, files, tuple(folder for flow in inputs for folder in flow.folders))
    with staged(state, target, Mode.OVERWRITE if node.overwrite else Mode.CREATE, is_folder=True) as staging:
        (ready := staging.path / "sink").mkdir()
        listed: list[str] = []
        for flow in inputs:
            for file in _files(flow, staging.path):
                is_replaced = Path(file).resolve().is_relative_to(staging.target)
                is_lasting = node.type == "manifest" and not flow.folders and not is_replaced
                name = Path(*[".files"] * (node.type == "manifest"), _name(len(listed), file))
                if not is_lasting:
                    _place(Path(file), ready / name, shutil.copy2 if node.type == "copy" else link)
                listed.append(file if is_lasting else str(staging.target / name))
            if any(folder.path == staging.path for folder in flow.folders):  # those files are about to go
                moved = iter(listed[-sum(dataset.num_files for dataset in flow.as_sets()) :])
                flow.sets = [dataset._of([next(moved) for _ in dataset.paths]) for dataset in flow.as_sets()]
                flow.folders = ()
        (ready / _MANIFEST).write_text("".join(f"{path}\n" for path in listed))
        staging.publish_tree(ready)
    return _gathered(inputs, listed, ())


def _files(flow: Flow, near: Path | None) -> list[str]:
    """Rows that are only part of a file, or in memory, are written first."""
    if flow.sets is not None and any(_is_partial(dataset) for dataset in flow.sets):
        flow.write(near)
    return [file for dataset in flow.as_sets(near) for file in dataset.resolved_paths]


def _is_partial(dataset: DataSet) -> bool:
    is_cut = isinstance(dataset, ParquetDataSet) and bool(dataset._ranges or dataset.generated_columns)
    has_hive_columns = (
        type(dataset) is not DataSet
        and not getattr(dataset, "_is_flat", False)
        and any("=" in os.path.dirname(path) for path in dataset.paths)
    )
    return is_cut or has_hive_columns or bool(dataset.columns) or isinstance(dataset, ArrowTableDataSet)


def _gathered(inputs: Sequence[Flow], files: Sequence[str], folders: tuple[Any, ...]) -> Flow:
    sets = [dataset for flow in inputs for dataset in flow.as_sets()]
    alike = merged(sets)
    dataset = alike._of(files) if alike and len(inputs) == 1 else written(files, differ=True)
    return Flow(inputs[0].session, [()], None, [dataset], folders)


def files_under(folder: Path) -> list[Path]:
    return list(map(Path, in_order(str(path) for path in folder.rglob("*") if path.is_file())))


def _name(number: int, file: str) -> str:
    return f"{number:06}-{os.path.basename(file)}"


def _place(source: Path, target: Path, how: Any) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        target.unlink()
    how(source, target)


def _filesystem(url: str) -> Any:
    require("fsspec", f"writing to {url}")
    import fsspec

    return fsspec.core.url_to_fs(url)[0]


def _upload(files: dict[Path, str]) -> None:
    for path, url in files.items():
        remote = _filesystem(url)
        remote.makedirs(url.rpartition("/")[0], exist_ok=True)
        remote.put_file(str(path), url)
