"""The lazy `dataclass` behaves as the standard one."""

import dataclasses
import pickle
from dataclasses import field, replace
from unittest import mock

import pytest

from millpond import records


@records.dataclass(frozen=True)
class Stored:
    name: str


@pytest.mark.parametrize("dataclass", [dataclasses.dataclass, records.dataclass])
def test_methods(dataclass):
    @dataclass(frozen=True)
    class Point:
        x: int
        note: str = field(default="", compare=False, repr=False)

        def __post_init__(self):
            if self.x < 0:
                raise ValueError(self.x)

    @dataclass(frozen=True, eq=False, kw_only=True)
    class Tagged(Point):
        tags: list = field(default_factory=list)

    @dataclass(slots=True)
    class Counter:
        count: int = 0

    tagged = Tagged(1, tags=["a"])  # before its base has been used
    assert repr(tagged).endswith("Tagged(x=1, tags=['a'])") and Tagged(2).tags == []
    assert Point(1, "a") == Point(1, "b") != Point(2) and Point(1) != tagged
    assert len({Point(1), Point(1), replace(Point(1), x=3)}) == 2
    with pytest.raises(ValueError):
        Point(-1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        tagged.x = 2
    with pytest.raises(TypeError, match=r"Point.__init__\(\) missing"):
        Point()
    counter = Counter()
    counter.count += 1
    assert counter == Counter(1) and not hasattr(counter, "__dict__")
    with pytest.raises(TypeError, match="unhashable"):
        hash(counter)


def test_a_record_crosses_processes():
    assert pickle.loads(pickle.dumps({Stored("a"): 1})) == {Stored("a"): 1}


def test_an_interruption_while_a_method_is_compiled_is_not_lost():
    @records.dataclass(frozen=True)
    class Point:
        x: int

    one, other = Point(1), Point(1)
    with mock.patch.object(dataclasses, "fields", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        assert one == other
    assert one == other
