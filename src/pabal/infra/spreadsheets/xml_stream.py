"""Streams the elements of a large XML part of a workbook, in bounded memory."""

from collections.abc import Iterator
from typing import IO
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser

from pabal.infra.spreadsheets.table import BadFile

MAX_ELEMENT_BYTES = 4 << 20
"""The most XML in one row or shared string, since it is held whole while it is parsed."""

_BLOCK_BYTES = 1 << 14


def stream_children(part: IO[bytes], parent_tag: str) -> Iterator[Element]:
    """Yield the children of the element `parent_tag`, which is the root or a child of the root.

    Finished elements are taken off the growing tree after each block. That is several times faster
    than `iterparse`, which runs Python code for every tag.
    """
    builder = TreeBuilder()
    holder = builder.start("holder", {})  # Gives access to the root before it is complete.
    parser = XMLParser(target=builder)
    pending_bytes, at_end = 0, False
    while not at_end:
        if block := part.read(_BLOCK_BYTES):
            parser.feed(block)
        else:
            parser.close()
            at_end = True
        pending_bytes += len(block)
        if pending_bytes > MAX_ELEMENT_BYTES:
            raise BadFile(f"the workbook has a row or a text of over {MAX_ELEMENT_BYTES:,} bytes")
        parents = holder[0] if len(holder) and holder[0].tag != parent_tag else holder
        for parent in list(parents):
            is_complete = at_end or parent is not parents[-1]
            finished = parent[:] if is_complete else parent[:-1]
            del parent[: len(finished)]
            if finished:
                pending_bytes = 0
            if parent.tag == parent_tag:
                yield from finished
                if is_complete:
                    return
        del parents[:-1]
