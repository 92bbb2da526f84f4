"""N-Triples and Turtle. A name is the term as N-Triples writes it, so an IRI keeps its angle brackets."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from nbgraph.errors import InputError, require
from nbgraph.io.edges.batches import BATCH_EDGES, Batch
from nbgraph.io.tabular.fields import Fields
from nbgraph.io.tabular.reading import NONE, TYPE_OPTIONS, Reading
from nbgraph.io.tabular.streams import Stream
from nbgraph.nodes import Names

RDF_FORMATS = {"ntriples": "N-Triples", "turtle": "Turtle"}
_MADE_UP = re.compile(r"_:[0-9a-f]{24,32}")  # the parser's random name for a node that has none


def read_rdf(kind: str, reading: Reading, stream: Stream) -> Iterator[Batch]:
    what = RDF_FORMATS[kind]
    reading.refuse_options(what, "weight_column", *TYPE_OPTIONS)
    reading.how.append(what)
    rdf = require("pyoxigraph", "pyoxigraph", f"Reading {what} other than as an --input-format edgelist")
    stream.read(3 * stream.peek().startswith(b"\xef\xbb\xbf"))
    triples = rdf.parse(stream, rdf.RdfFormat.TRIG if kind == "turtle" else rdf.RdfFormat.N_QUADS, lenient=True)
    literals, unnamed, has_relations = 0, dict[str, str](), reading.options.relation_column != NONE

    def named(term: str) -> str:
        """Number the nodes that have no name, so that a file is read alike each time."""
        is_unnamed = kind == "turtle" and _MADE_UP.fullmatch(term)
        return unnamed.setdefault(term, f"_:{Path(stream.file_name).stem}-{len(unnamed) + 1}") if is_unnamed else term

    try:
        while part := list(islice(triples, BATCH_EDGES)):
            links = [each for each in part if not isinstance(each.object, rdf.Literal)]
            literals += len(part) - len(links)
            ends = Names.from_strings(named(str(end)) for each in links for end in (each.subject, each.object))
            relations = Fields.from_names(Names.from_strings(str(each.predicate) for each in links))
            yield Batch(Fields.from_names(ends), relations=relations if has_relations else None)
    except SyntaxError as error:
        raise InputError(f"{reading.file} is damaged, or is not {what}: {error.msg}.") from error
    if literals:
        reading.remarks.append(f"left out {literals:,} triple{'s' * (literals > 1)} that end in a literal, not a node")
