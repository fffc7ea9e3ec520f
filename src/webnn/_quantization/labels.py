"""The labels by which a user names the nodes of a calibrated graph."""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Iterable
from typing import Any

from .._errors import ValidationError, abridged, brief, suggestion
from .._graph.nodes import Graph

_SHOWN_LABELS = 5


def with_labels(graph: Graph) -> Graph:
    """Give each node that has no label one such as `conv2d_0`, which counts the nodes of its operator."""
    taken, counts, nodes = {node.label for node in graph.nodes}, collections.Counter[str](), []
    for node in graph.nodes:
        label = f"{node.op}_{counts[node.op]}"
        counts[node.op] += 1
        while label in taken:
            label += "_"
        nodes.append(dataclasses.replace(node, label=node.label or label, origin=None))
    return dataclasses.replace(graph, nodes=nodes)


def parse_labels(exclude: object) -> list[str]:
    """One label, or any number of them."""
    is_several = isinstance(exclude, Iterable) and not isinstance(exclude, str | bytes)
    items: Any = exclude if is_several else () if exclude is None else [exclude]
    labels = list(items)
    for item in labels:
        if not isinstance(item, str):
            raise ValidationError(f"quantize: exclude takes the labels of nodes, not {brief(item)}")
    return labels


def excluded_labels(graph: Graph, exclude: Iterable[str]) -> frozenset[str]:
    """The labels that `exclude` names. Where an item is not itself a label, a `*` in it stands for any text."""
    known, found = dict.fromkeys(node.label for node in graph.nodes), set[str]()
    for item in exclude:
        pattern = re.compile(".*".join(map(re.escape, item.split("*"))), re.DOTALL)
        if not (matches := [item] if item in known else list(filter(pattern.fullmatch, known))):
            examples = f"; the labels are {', '.join(abridged(list(map(repr, known)), _SHOWN_LABELS))}"
            raise ValidationError(
                f"quantize: there is no node {brief(item)} to exclude{suggestion(item, known) or examples}"
            )
        found.update(matches)
    return frozenset(found)
