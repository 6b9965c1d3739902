"""A LangGraph store whose items are memshift's notes."""

import asyncio
import contextlib
import heapq
import itertools
import json
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
)
from pydantic_core import to_jsonable_python

from memshift import Client, Memory, NewMemory, NotFoundError

Namespace = tuple[str, ...]

FORMAT_VERSION = 1
TEXT_FIELDS = ("text", "content", "memory", "data")
MOST_METADATA_BYTES = 60_000
MOST_HITS = 1000
ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


class MemshiftStore(BaseStore):  # type: ignore[misc]
    """`graph.compile(store=MemshiftStore(client))`. A search with a query ranks by keywords.

    An item's user is its namespace joined with dots, or else the label at index `user_label`.
    """

    def __init__(self, client: Client, *, user_label: int | None = None) -> None:
        self._client = client
        self._user_label = user_label

    def user_of(self, namespace: Namespace) -> str:
        """The `user` of a chat that is to find this namespace's notes."""
        if self._user_label is None or self._user_label >= len(namespace):
            return ".".join(namespace)
        return namespace[self._user_label]

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        run: dict[type, Callable[[Any], Result]] = {
            GetOp: self._get,
            PutOp: self._put,
            SearchOp: self._search,
            ListNamespacesOp: self._list_namespaces,
        }
        return [run[type(op)](op) for op in ops]

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))

    def _get(self, op: GetOp) -> Item | None:
        if not op.namespace:
            return None
        try:
            note = self._client.get(_id(op.namespace, op.key), user=self.user_of(op.namespace))
        except NotFoundError:
            return None
        return Item(**_item_fields(note))

    def _put(self, op: PutOp) -> None:
        id, user = _id(op.namespace, op.key), self.user_of(op.namespace)
        if op.value is None:
            with contextlib.suppress(NotFoundError):
                self._client.delete(id, user=user)
            return
        text, metadata = _split(_as_json(dict(op.value)))
        branches = [
            NewMemory(label, id=label, space=_branch(op.namespace[:depth]))
            for depth, label in enumerate(op.namespace)
        ]
        for result in self._client.put_many(branches, encode=False):
            if result.error:
                raise result.error
        self._client.put(text, id=id, user=user, metadata=metadata)

    def _search(self, op: SearchOp) -> list[SearchItem]:
        namespaces = self._namespaces(op.namespace_prefix)
        items: Iterable[SearchItem]
        if op.query:
            wanted = set(namespaces)
            hits = (
                SearchItem(**_item_fields(hit.memory), score=hit.score)
                for user in sorted(set(map(self.user_of, wanted)))
                for hit in self._client.search(op.query, user=user, limit=MOST_HITS)
                if _namespace_of(hit.memory) in wanted
            )
            items = sorted(hits, key=lambda item: -item.score)
        else:
            notes = itertools.chain.from_iterable(map(self._notes, namespaces))
            items = (SearchItem(**_item_fields(note)) for note in notes)
        wanted_value = _as_json(op.filter)
        kept: Iterable[SearchItem] = (
            item for item in items if not op.filter or _passes(item.value, wanted_value)
        )
        if not op.query:
            kept = heapq.nlargest(op.offset + op.limit, kept, key=lambda item: item.updated_at)
        return list(itertools.islice(kept, op.offset, op.offset + op.limit))

    def _list_namespaces(self, op: ListNamespacesOp) -> list[Namespace]:
        conditions = op.match_conditions or ()
        path = next((c.path for c in conditions if c.match_type == "prefix"), ())
        root = tuple(itertools.takewhile(lambda label: label != "*", path))
        found = (
            namespace[: op.max_depth]
            for namespace in self._namespaces(root)
            if all(_meets(namespace, c) for c in conditions) and any(self._notes(namespace, 10))
        )
        distinct = (namespace for namespace, _ in itertools.groupby(found))
        return list(itertools.islice(distinct, op.offset, op.offset + op.limit))

    def _namespaces(self, root: Namespace) -> Iterator[Namespace]:
        """Those at or under `root` that may hold items, sorted."""
        if root:
            yield root
        for branch in self._client.list(space=_branch(root)):
            yield from self._namespaces((*root, branch.id))

    def _notes(self, namespace: Namespace, page_size: int = 1000) -> Iterator[Memory]:
        notes = self._client.list(user=self.user_of(namespace), page_size=page_size)
        return (note for note in notes if _namespace_of(note) == namespace)


def _id(namespace: Namespace, key: str) -> str:
    """A label is never empty and has no dot."""
    return f"{'.'.join(namespace)}..{key}"


def _namespace_of(note: Memory) -> Namespace | None:
    """None for a note that this store did not put."""
    return tuple(note.id.partition("..")[0].split(".")) if "langgraph" in note.metadata else None


def _branch(namespace: Namespace) -> str:
    """The space that has a note for each label that may follow `namespace`."""
    return ".".join(("langgraph", *namespace))


def _as_json(value: object) -> Any:
    """A date, a UUID, an enum or a dataclass becomes what LangGraph's SQL stores make of it."""
    return json.loads(json.dumps(value, default=to_jsonable_python))


def _split(value: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """A note's text and metadata. The text is what an agent would paste into a prompt."""
    for field in TEXT_FIELDS:
        if isinstance(value.get(field), str) and value[field]:
            rest = {name: item for name, item in value.items() if name != field}
            if len(json.dumps(rest)) <= MOST_METADATA_BYTES:
                return value[field], {"langgraph": FORMAT_VERSION, "field": field, "rest": rest}
    return json.dumps(dict(value), ensure_ascii=False), {"langgraph": FORMAT_VERSION}


def _item_fields(note: Memory) -> dict[str, Any]:
    metadata = note.metadata
    if metadata.get("langgraph") != FORMAT_VERSION:
        raise ValueError(f"note {note.id} is not an item of format version {FORMAT_VERSION}")
    field = metadata.get("field")
    return {
        "namespace": _namespace_of(note),
        "key": note.id.partition("..")[2],
        "value": {field: note.text, **metadata["rest"]} if field else json.loads(note.text),
        "created_at": note.create_time,
        "updated_at": note.update_time,
    }


def _passes(value: Any, wanted: Any) -> bool:
    if not isinstance(wanted, dict):
        return bool(value == wanted)
    return all(_passes_term(value, name, operand) for name, operand in wanted.items())


def _passes_term(value: Any, name: str, operand: Any) -> bool:
    if not name.startswith("$"):
        if not isinstance(value, dict):
            return False
        first, dot, rest = name.partition(".")
        if dot and name not in value:
            inner = value.get(first)
            return _passes_term(inner if isinstance(inner, dict) else {}, rest, operand)
        return _passes(value.get(name), operand)
    if name in ("$eq", "$ne"):
        return bool(value == operand) == (name == "$eq")
    if name not in ORDERINGS:
        raise ValueError(f"a filter has the unknown operator {name}")
    try:
        return bool(ORDERINGS[name](value, operand))
    except TypeError:  # The field is missing, or of another kind.
        return False


def _meets(namespace: Namespace, condition: MatchCondition) -> bool:
    size = len(condition.path)
    labels = namespace[:size] if condition.match_type == "prefix" else namespace[-size:]
    return size <= len(namespace) and all(
        wanted in ("*", label) for wanted, label in zip(condition.path, labels, strict=False)
    )
