"""Methods that a column of the same name wins over, so that `df.name` keeps its meaning when a method is added."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

_Method = TypeVar("_Method", bound=Callable[..., Any])


class _UnlessColumn:
    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, frame: Any, owner: type) -> Any:
        if frame is not None and self._method.__name__ in frame:
            return frame[self._method.__name__]
        return self._method.__get__(frame, owner)


def unless_column(method: _Method) -> _Method:
    return cast(_Method, _UnlessColumn(method))
