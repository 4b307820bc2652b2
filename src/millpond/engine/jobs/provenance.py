"""Telling whether a write is the one that an earlier run of the job made."""

from collections.abc import Iterable

from xxhash import xxh3_128_hexdigest

from millpond.engine.frames.partitions import Evenly, Shuffled
from millpond.engine.frames.relations import Relation, Step, unpinned
from millpond.engine.output.publications import Provenance
from millpond.plan.duck.mentions import Mentions
from millpond.tasks import FileStamp


def provenance_of(root: Relation, read: Iterable[FileStamp]) -> Provenance:
    recipes = [relation.recipe() for relation in unpinned(root).walk()]
    files = sorted((file.path, file.size, file.modified) for file in read)
    digest = xxh3_128_hexdigest(repr((recipes, files)).encode(errors="surrogatepass"))
    reads_clock = not all(_is_repeatable(step) for step in unpinned(root).walk() if isinstance(step, Step))
    return Provenance(digest, all(map(_is_repeatable, root.walk())), reads_clock)


def _is_repeatable(relation: Relation) -> bool:
    if isinstance(relation, Step):
        return not Mentions.of(relation.sql).depends_on_moment
    return isinstance(relation, Shuffled | Evenly)
