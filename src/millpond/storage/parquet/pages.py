"""Decompressing the pages of a Parquet chunk from one mapped file into another.

DuckDB writes pages of up to 100 MB. Its reader and pyarrow's decompress a page into memory, whereas the pages of a
mapped file count against no limit.
"""

import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import cramjam

from millpond.records import dataclass
from millpond.sizes import MiB
from millpond.storage.parquet import thrift
from millpond.storage.parquet.format import MAGIC, Codec, DataPageV2, PageHeader
from millpond.storage.stores.fetching import open_input

DECOMPRESSORS: dict[int, Callable[[Any, Any], int]] = {
    Codec.UNCOMPRESSED: lambda packed, plain: _copy(packed, plain),
    Codec.SNAPPY: cramjam.snappy.decompress_raw_into,
    Codec.GZIP: cramjam.gzip.decompress_into,
    Codec.BROTLI: cramjam.brotli.decompress_into,
    Codec.ZSTD: cramjam.zstd.decompress_into,
    Codec.LZ4_RAW: lambda packed, plain: cramjam.lz4.decompress_block_into(packed, plain, len(plain)),
}


@dataclass(frozen=True)
class _Page:
    #: Its new header, and the levels, which a page of version 2 never compresses.
    start: bytes
    values: memoryview
    is_compressed: bool
    plain_size: int


def decompressed(path: str, chunk: range, codec: int, folder: str) -> memoryview:
    """The chunk that lies in these bytes of a file, with no compression, after room for a file's first mark."""
    with open_input(path) as file:
        file.seek(chunk.start)
        packed = _mapped((file.read(size) for size in _blocks(len(chunk))), folder)
    size = len(MAGIC) + sum(len(page.start) + page.plain_size for page in _pages(packed))
    # The zeros are written, since a mapping that finds the disk full ends the process.
    plain, at = _mapped(map(bytes, _blocks(size)), folder), len(MAGIC)
    for page in _pages(packed):
        at += _copy(page.start, plain[at : at + len(page.start)])
        decompress = DECOMPRESSORS[codec if page.is_compressed else Codec.UNCOMPRESSED]
        try:
            if page.plain_size and decompress(page.values, plain[at : at + page.plain_size]) != page.plain_size:
                raise ValueError("a page is shorter than its header says")
        except cramjam.DecompressionError as error:
            raise ValueError(f"a page is damaged: {error}") from None
        at += page.plain_size
    return plain


def _pages(chunk: memoryview) -> Iterator[_Page]:
    while chunk:
        stored = thrift.leading_struct(chunk)
        header = dict(stored.fields())
        if min(size := int(header[PageHeader.COMPRESSED_SIZE]), int(header[PageHeader.UNCOMPRESSED_SIZE])) < 0:
            raise ValueError("the header of a page is damaged")
        body, chunk = chunk[len(stored.data) :][:size], chunk[len(stored.data) + size :]
        second = dict(header[PageHeader.DATA_PAGE_V2].fields()) if PageHeader.DATA_PAGE_V2 in header else {}
        levels = int(second.get(DataPageV2.DEFINITION_BYTES, 0)) + int(second.get(DataPageV2.REPETITION_BYTES, 0))
        flag = second.get(DataPageV2.IS_COMPRESSED)
        is_compressed = flag is None or flag.kind == thrift.TRUE
        header[PageHeader.COMPRESSED_SIZE] = header[PageHeader.UNCOMPRESSED_SIZE]
        header.pop(PageHeader.CRC, None)
        start = bytes(thrift.struct(header).data) + body[:levels]
        yield _Page(start, body[levels:], is_compressed, int(header[PageHeader.UNCOMPRESSED_SIZE]) - levels)


def _mapped(blocks: Iterable[bytes], folder: str) -> memoryview:
    """The file has no name, and goes with the last view of it."""
    with tempfile.TemporaryFile(dir=folder) as file:
        file.writelines(blocks)
        file.flush()
        return memoryview(mmap.mmap(file.fileno(), 0))


def _blocks(size: int) -> Iterator[int]:
    return (min(4 * MiB, size - at) for at in range(0, size, 4 * MiB))


def _copy(source: bytes | memoryview, target: memoryview) -> int:
    target[:] = source
    return len(source)
