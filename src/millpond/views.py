"""What a function given to `Session.run` sees of its worker. Its executor imports this, so it imports nothing."""

from collections.abc import Iterator, Mapping

from millpond.records import dataclass


@dataclass(frozen=True)
class Piece:
    nbytes: int
    in_memory: bool


class Pieces(Mapping[str, Piece]):
    def __init__(self, pieces: Mapping[str, Piece]) -> None:
        self._pieces = pieces

    def __getitem__(self, name: str) -> Piece:
        return self._pieces[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._pieces)

    def __len__(self) -> int:
        return len(self._pieces)

    def __repr__(self) -> str:
        return repr(self._pieces)


@dataclass(frozen=True)
class WorkerView:
    name: str
    memory_limit: int
    #: The pieces that it held when the call was made, by name.
    data: Pieces
