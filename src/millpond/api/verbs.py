"""The verbs that Polars users know."""

from millpond.api.base import FrameBase


class Verbs(FrameBase):
    pass
