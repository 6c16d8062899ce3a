"""Seeded annotations, each with a value that has that type."""

import dataclasses
import datetime as dt
import enum
import math
import operator
import random
import uuid
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import reduce
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

import pydantic
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer, PrivateAttr, create_model
from typing_extensions import TypedDict


class Kind(NamedTuple):
    annotation: Any
    draw: Callable[[], Any]


ZONES = [None, dt.UTC, dt.timezone(dt.timedelta(hours=5, minutes=30), "IST"), ZoneInfo("Europe/Berlin")]
KEYS = {
    int: [0, 1, 17, -5, 2**53 + 1, 10**30],
    str: ["", "a", "17", "$", "~x", "true", "é\u2028😀", '"\\\n\x00', "2026-01-02"],
    bool: [True, False],
    Decimal: [Decimal("1.10"), Decimal("-0"), Decimal("1E+30")],
    uuid.UUID: [uuid.UUID(int=7), uuid.UUID(int=2**127)],
    dt.date: [dt.date(2026, 1, 2), dt.date.min],
    PurePosixPath: [PurePosixPath("a/b"), PurePosixPath("/")],
}
LEAVES = KEYS | {
    type(None): [None],
    float: [0.0, -0.0, 1.0, 0.1, 1e300, 5e-324, math.inf, math.nan],
    bytes: [b"", b"text", b"\xff\x00"],
    dt.datetime: [dt.datetime(2026, 10, 25, 2, 30, 0, 5, zone, fold=fold) for zone in ZONES for fold in (0, 1)],
    dt.time: [dt.time(1, 2), dt.time(23, 59, 59, 999999, dt.UTC)],
    dt.timedelta: [dt.timedelta(0), dt.timedelta(days=-1, microseconds=1), dt.timedelta(days=400)],
}
RARE = {int: 7**6000, str: "lone \udc80, and a pair \ud83d\ude00"}


class Generator:
    """With `bare_validators` off, validators stay inside models: on a signal's plain JSON they are meant to run."""

    def __init__(self, seed, *, bare_validators=True):
        self.random = random.Random(seed)
        self.bare_validators = bare_validators
        self._prefix = "T" + str(seed).replace(":", "_")
        self._made = 0

    def kind(self, depth=3):
        simple = [self.leaf] * 4 + [self.enumeration, self.literal, self.scalar_subclass, self.annotated]
        nested = [self.collection, self.mapping, self.union, self.look_alikes, self.model, self.hierarchy] * 2
        nested += [self.fixed_tuple, self.dataclass, self.dataclass, self.named_tuple, self.typed_dict, self.loose]
        if depth == 0 or self.random.random() < 0.2:
            return self.random.choice(simple)()
        return self.random.choice(nested)(depth - 1)

    def name(self):
        self._made += 1
        return f"{self._prefix}_{self._made}"

    def one_of(self, annotation, values):
        return Kind(annotation, lambda: self.random.choice(values))

    def some(self, kind):
        return [kind.draw() for _ in range(self.random.randrange(4))]

    def fields(self, depth):
        return {f"f{index}": self.kind(depth) for index in range(self.random.randint(1, 3))}

    def leaf(self):
        cls = self.random.choice(list(LEAVES))
        return self.one_of(cls, [RARE[cls]] if cls in RARE and self.random.random() < 0.05 else LEAVES[cls])

    def key(self):
        roll = self.random.random()
        if roll < 0.15:
            return self.enumeration()
        if roll < 0.3:
            return self.one_of(tuple[int, str], [(1, "a"), (2, "")])
        if roll < 0.45:
            return self.one_of(int | str, [1, "1", 2])
        return self.one_of(*self.random.choice(list(KEYS.items())))

    def enumeration(self):
        base = self.random.choice([enum.Enum, enum.IntEnum, enum.StrEnum, enum.Flag])
        cls = base(self.name(), ["A", "B"], module=__name__)
        return self.one_of(cls, [*cls, cls.A | cls.B] if base is enum.Flag else list(cls))

    def literal(self):
        return self.one_of(Literal["a", 1, None], ["a", 1, None])

    def scalar_subclass(self):
        base, value = self.random.choice([(str, "id"), (int, 7), (float, 1.5)])
        return self.one_of(base, [type(self.name(), (base,), {})(value)])

    def annotated(self):
        marks = [Field(gt=0), PlainSerializer(lambda cents: cents // 100)]
        marks += [AfterValidator(lambda dollars: dollars * 100)] if self.bare_validators else []
        return self.one_of(Annotated[int, self.random.choice(marks)], [3, 250])

    def collection(self, depth):
        declared, make = self.random.choice(
            [(list, list), (list, list), (Sequence, tuple), (deque, deque), (set, set), (frozenset, frozenset)]
        )
        item = self.key() if make in (set, frozenset) else self.kind(depth)
        return Kind(declared[item.annotation], lambda: make(self.some(item)))

    def fixed_tuple(self, depth):
        items = list(self.fields(depth).values())
        return Kind(tuple[tuple(it.annotation for it in items)], lambda: tuple(it.draw() for it in items))

    def mapping(self, depth):
        key, item = self.key(), self.kind(depth)
        if self.random.random() < 0.1:
            return Kind(dict[key.annotation, int], lambda: Counter(self.some(key)))
        make = self.random.choice([dict, dict, OrderedDict, lambda items: defaultdict(list, items)])
        declared = self.random.choice([dict, Mapping])[key.annotation, item.annotation]
        return Kind(declared, lambda: make({it: item.draw() for it in self.some(key)}))

    def loose(self, depth):
        key, item = self.key(), self.kind(depth)
        return Kind(dict, lambda: {it: item.draw() for it in self.some(key)})

    def union(self, depth):
        return self.either([self.kind(depth) for _ in range(self.random.randint(2, 3))])

    def either(self, members):
        annotation = reduce(operator.or_, [member.annotation for member in members])
        return Kind(annotation, lambda: self.random.choice(members).draw())

    def look_alikes(self, depth):
        fields = self.fields(depth)
        makers = self.random.choices([self.model, self.dataclass], k=self.random.randint(2, 3))
        return self.either([make(depth, fields) for make in makers])

    def hierarchy(self, depth):
        fields = self.fields(depth)
        make = self.random.choice([self.model, self.dataclass])
        parent = make(depth, fields)
        child = make(depth, fields | {"more": self.kind(depth)}, parent.annotation)
        return Kind(parent.annotation, child.draw)

    def model(self, depth, fields=None, base=None):
        fields = fields or self.fields(depth)
        declared = {name: (kind.annotation, self.field(name)) for name, kind in fields.items()}
        base = base or self.random.choice([BaseModel, Open, Cents, Doubling, Private])
        cls = create_model(self.name(), __base__=base, __module__=__name__, **declared)

        def draw():
            # Not validated, so that the fields hold exactly what was drawn.
            model = cls.model_construct()
            for name, kind in fields.items():
                setattr(model, name, kind.draw())
            if isinstance(model, Open):
                model.other = (1, "two")
            if isinstance(model, Private):
                model._note = {3: "set later"}  # noqa: SLF001  # a private attribute is the case  # a private attribute is the case
            return model

        return Kind(cls, draw)

    def field(self, name):
        options = [{}, {}, {"exclude": True, "default": None}, {"alias": name.upper()}, {"serialization_alias": "x"}]
        return Field(**self.random.choice(options))

    def dataclass(self, depth, fields=None, base=None):
        fields = fields or self.fields(depth)
        frozen = base.__dataclass_params__.frozen if base else self.random.random() < 0.5
        declared = [(name, kind.annotation) for name, kind in fields.items()]
        namespace = {"__module__": __name__}
        if self.random.random() < 0.3:
            declared.append(("count", int, dataclasses.field(default=1, kw_only=True)))
            namespace["__post_init__"] = lambda self: object.__setattr__(self, "count", self.count + 1)
        options = {"frozen": frozen, "slots": self.random.random() < 0.3, "namespace": namespace}
        cls = dataclasses.make_dataclass(self.name(), declared, bases=(base,) if base else (), **options)
        return Kind(cls, lambda: cls(**{name: kind.draw() for name, kind in fields.items()}))

    def named_tuple(self, depth):
        fields = self.fields(depth)
        cls = namedtuple(self.name(), list(fields), module=__name__)
        return Kind(self.random.choice([cls, tuple]), lambda: cls(*(kind.draw() for kind in fields.values())))

    def typed_dict(self, depth):
        fields = self.fields(depth)
        cls = TypedDict(self.name(), {name: kind.annotation for name, kind in fields.items()})
        return Kind(cls, lambda: {name: kind.draw() for name, kind in fields.items()})


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


class Cents(BaseModel):
    cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)] = 300


class Doubling(BaseModel):
    total: int = 2

    @pydantic.model_validator(mode="after")
    def double(self):
        self.total *= 2
        return self


class Private(BaseModel):
    _note: Any = PrivateAttr(default=None)
