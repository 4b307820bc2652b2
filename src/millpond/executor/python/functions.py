"""Users' functions in an executor: loaded once, called with their failures sorted, and watched for leaks."""

import contextlib
import functools
import gc
import importlib
import linecache
import os
import pickle
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from millpond.errors import QueryError
from millpond.executor import ceiling
from millpond.executor.failures import lacks_memory
from millpond.executor.python.blame import Blame
from millpond.modules import MILLPOND_FOLDER, own_modules
from millpond.sizes import format_size
from millpond.tasks import Cause, Code, Failure, SqlFunction, TaskError

# A function that has kept this share of the ceiling is leaking, and that is why memory ran out.
_LEAK_SHARE = 0.15


class UserFunctions:
    def __init__(self) -> None:
        self._loaded: dict[str, Callable[..., Any]] = {}
        self._settled: set[str] = set()
        #: The files of the user's modules that are loaded, as they were then.
        self._modules: dict[str, tuple[int, int] | None] = {}
        self._module_count = 0
        #: The memory of the process once the loaded functions had each been called.
        self.resting_bytes = 0
        #: That of the running attempt.
        self.ceiling = 0
        self._blame = Blame()
        self.begin(())

    def begin(self, wanted: Iterable[Code]) -> None:
        """Start an attempt. If it brings new functions, the others make room."""
        #: The rows that each function has taken.
        self.rows: Counter[str] = Counter()
        #: The first failure. DuckDB keeps only an exception's text.
        self.failure: Failure | None = None
        contents = {code.content for code in wanted}
        if contents:
            self._forget_edited_modules()
        if contents - set(self._loaded) and set(self._loaded) - contents:
            self._loaded = {content: function for content, function in self._loaded.items() if content in contents}
            self._settled &= contents
            gc.collect()

    def note_modules(self) -> None:
        """After an attempt that called Python."""
        if len(sys.modules) != self._module_count:
            self._module_count = len(sys.modules)
            self._modules = {**{path: _written(path) for path in own_modules().values()}, **self._modules}

    def _forget_edited_modules(self) -> None:
        """As a notebook reloads them. All of the user's go, since each may hold on to the others."""
        if any(_written(path) != written for path, written in self._modules.items()):
            self.forget_modules()
        importlib.invalidate_caches()

    def forget_modules(self) -> None:
        for name in own_modules():
            del sys.modules[name]
        self._loaded, self._settled, self._modules, self._module_count = {}, set(), {}, 0

    @property
    def blame(self) -> Blame | None:
        """Keeping count costs time, and a lone function needs none."""
        return self._blame if len(self._loaded) > 1 else None

    def load(self, code: Code) -> Callable[..., Any]:
        """Call under the ceiling. A class is made into its one instance."""
        if code.content not in self._loaded:
            with self.calling(code, 1, settles=False):
                function, arguments, keywords = self._unpickled(code)
                if isinstance(function, type):
                    function = function(*arguments, **keywords)
                elif arguments or keywords:
                    function = functools.partial(function, *arguments, **keywords)
                self._loaded[code.content] = function
        return self._loaded[code.content]

    def forget(self, code: Code) -> None:
        self._loaded.pop(code.content, None)

    def _unpickled(self, code: Code) -> Any:
        """This imports the function's libraries, which map far more than they use, so the ceiling is set after it."""
        if os.path.getsize(code.path) > self.headroom():
            raise MemoryError(f"it has captured {format_size(os.path.getsize(code.path))} of values")
        with ceiling.lifted(), open(code.path, "rb") as file:
            sys.path[:] = dict.fromkeys([*pickle.load(file), *sys.path])
            contents = pickle.load(file)
            linecache.cache.update({name: (0, None, lines, name) for name, lines in pickle.load(file).items()})
            return contents

    def headroom(self) -> int:
        return self.ceiling - ceiling.resident_bytes()

    @contextlib.contextmanager
    def calling(self, code: Code, rows: int, *, settles: bool = True) -> Iterator[None]:
        """Around a call on this many rows or groups."""
        folder = os.getcwd()
        try:
            yield
        except (TaskError, GeneratorExit):
            raise
        except BaseException as error:
            failure = _failure(code, error, rows)
        else:
            os.chdir(folder)  # the query's own paths may be relative
            if settles:
                self._settle(code)
            return
        raise TaskError(failure)  # outside the handler, so that the function's frames are freed

    def _settle(self, code: Code) -> None:
        if code.content not in self._settled:
            self._settled.add(code.content)
            self.resting_bytes = ceiling.resident_bytes()
            ceiling.refit()

    def for_sql(self, function: SqlFunction) -> Callable[..., Any]:
        """What DuckDB calls. It loads nothing until then, so binding a query is cheap."""
        code, skips_nulls = function.code, not function.takes_nulls and not function.takes_arrays
        is_whole = function.returns.endswith(("INT", "INTEGER"))

        def call(*arguments: Any) -> Any:
            if skips_nulls and None in arguments:
                return None
            rows = len(arguments[0]) if function.takes_arrays and arguments else 1
            try:
                result = self.load(code)(*arguments)
                if is_whole and isinstance(result, float) and not result.is_integer():  # DuckDB would round it
                    raise QueryError(f"the function {code.name} returned {result}, but its type is {function.returns}")
            except BaseException as error:
                failure = error.failure if isinstance(error, TaskError) else _failure(code, error, rows)
            else:
                self.rows[code.name] += rows
                self._settle(code)
                return result
            self.failure = self.failure or failure
            raise TaskError(failure)

        return call

    def leaked_bytes(self) -> int:
        """Ask once the attempt's own memory is freed."""
        if not self.rows:
            return 0
        resident = ceiling.resident_bytes()
        self.resting_bytes = min(self.resting_bytes, resident)
        return resident - self.resting_bytes

    def suspects(self, leaked: int) -> tuple[str, ...]:
        return self._blame.suspects(tuple(self.rows), leaked)

    def explained(self, failure: Failure, leaked: int) -> Failure:
        if failure.cause is not Cause.MEMORY or leaked < self.ceiling * _LEAK_SHARE:
            return failure
        names = self.suspects(leaked)
        rows = self.rows[names[0]]
        message = f"{' or '.join(names)} had kept {format_size(leaked)} after {rows:,} rows"
        return replace(failure, message=message, rows_done=rows)


def _written(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        return (status := os.stat(path)).st_size, status.st_mtime_ns
    return None


def _failure(code: Code, error: BaseException, rows: int) -> Failure:
    if isinstance(error, QueryError):
        return Failure(Cause.QUERY, str(error), exception=b"")
    if lacks_memory(error):
        message = f"{type(error).__name__}: {error}".strip(": ")
        return Failure(Cause.MEMORY, message, rows_done=0 if rows <= 1 else None, function=code.name)
    account = traceback.TracebackException.from_exception(error)
    account.stack[:] = [f for f in account.stack if not f.filename.startswith(MILLPOND_FOLDER) and f.name != "__exit__"]
    text = "".join(account.format()).rstrip()
    headline = traceback.format_exception_only(error)[0].partition("\n")[0]
    return Failure(Cause.QUERY, f"the function {code.name} raised {headline}\n\n{text}", exception=_pickled(error))


def _pickled(error: BaseException) -> bytes:
    import cloudpickle

    try:
        data: bytes = cloudpickle.dumps(error)
    except Exception:  # the text says it all
        return b""
    return data if len(data) < 1 << 20 else b""
