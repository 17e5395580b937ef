"""What ``__init__`` makes: modules, parameters and buffers, each with its stored tensors."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping
from dataclasses import dataclass

from ckptcodec.core import dtypes
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.model import ops
from ckptcodec.model.nodes import Node, Value, product, upstream, weights_in
from ckptcodec.porting.pytorch import names
from ckptcodec.porting.pytorch.statements import wrapped
from ckptcodec.variables import keys
from ckptcodec.variables.variable import is_default_name

_TOKEN = re.compile(r"a__([0-9]+)")
_OF_A_CELL = re.compile(r"/(?:\w*_)?cell(?:_[0-9]+)?(?:/(?:gates|candidate))?$")
_ROLE = re.compile(
    r"(?i)(?:^|_)(?:(?:depth|point)wise_)?"
    r"(?:w|weights?|kernel|filters?|embeddings|gamma|beta|moving_mean|g|scale)(?:$|_)"
)
_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")


@dataclass
class _Member:
    #: The original's name for it, which may be empty, and a word for its kind.
    path: str
    word: str
    #: The call that makes a module. None for a tensor.
    call: str | None
    #: By their names in the module, in PyTorch's layout. That of a lone tensor is empty.
    tensors: Mapping[str, Value]
    remark: str = ""


class Members:
    """A variable that is used in several forms is ``shared``: stored once, reshaped when run."""

    def __init__(self, shared: Container[Node], *, trains_constants: bool) -> None:
        self._shared, self._trains_constants = shared, trains_constants
        self._members: list[_Member] = []
        self._tokens: dict[Hashable, str] = {}
        self._forms: dict[Node, int] = {}
        self._known_forms: dict[Hashable, int] = {}
        self._users: defaultdict[Node, set[str]] = defaultdict(set)
        self._names: list[str] = []

    def is_static(self, *values: Value) -> bool:
        """Whether they can all be worked out now, and stored in whatever layout suits."""
        is_fixed = all(
            v.is_weight or (v.const is not None and v.const.dtype != object) for v in values
        )
        return is_fixed and not (
            self._shared and any(n in self._shared for n in weights_in(values))
        )

    def used_in_several_forms(self) -> set[Node]:
        """Or only in part, as a table of positions is for a shorter sequence."""
        found = {node for node, users in self._users.items() if len(users) > 1}
        for member in self._members:
            stored = weights_in(member.tensors.values())
            kept = sum(product(each.shape) for each in member.tensors.values())
            found.update(stored if kept < sum(product(n.outputs[0].shape) for n in stored) else ())
        return {node for node in found if node.outputs[0].is_trained}

    def module(
        self, call: str, word: str, tensors: Mapping[str, Value], path: str = "", remark: str = ""
    ) -> str:
        """A layer that is called again is the same module again."""
        return self._add(_Member(path or _layer_of(tensors), word, call, tensors, remark))

    def tensor(self, value: Value) -> str:
        stored = weights_in([value])
        path, word = (_name_of(stored[0]), "weight") if stored else ("", "constant")
        return self._add(_Member(path, word, None, {"": value}))

    def _add(self, member: _Member) -> str:
        stored = weights_in(member.tensors.values())
        identity = (member.call, *map(self._form, member.tensors.values()))
        if identity not in self._tokens or not (stored or member.call is None):
            self._tokens[identity] = f"self.a__{len(self._members)}"
            self._members.append(member)
        for node in stored:
            self._users[node].add(self._tokens[identity])
        return self._tokens[identity]

    def _form(self, value: Value) -> int:
        """The same number for values that are made in the same way of the same weights."""
        for node in upstream([value], stop=self._forms.__contains__):
            if node not in self._forms:
                made, const = node.outputs[0], node.outputs[0].const
                own = (
                    node
                    if node.op == "Weight"
                    else repr(node.attrs)
                    if const is None
                    else const.tobytes()
                )
                form = (
                    node.op,
                    made.dtype,
                    made.shape,
                    own,
                    *(self._forms[v.node] for v in node.inputs),
                )
                self._forms[node] = self._known_forms.setdefault(form, len(self._known_forms))
        return self._forms[value.node]

    def spell(self, code: str) -> str:
        """Put in the names. No member may be added after this."""
        if not self._names:
            self._names = names.of_attributes([(each.path, each.word) for each in self._members])
        return _TOKEN.sub(lambda token: self._names[int(token[1])], code)

    def state(self) -> dict[str, Value]:
        """As ``state_dict`` has them."""
        return {
            self.spell(f"a__{number}.{part}".rstrip(".")): value
            for number, member in enumerate(self._members)
            for part, value in member.tensors.items()
        }

    def lines(self) -> Iterator[str]:
        indent, said = " " * 8, {""}
        for number, member in enumerate(self._members):
            name = self.spell(f"a__{number}")
            yield from [f"{indent}# {member.remark}"] if member.remark not in said else []
            said.add(member.remark)
            if member.call:
                yield from wrapped(indent, f"self.{name} = ", [member.call])
                parameters = [part for part in member.tensors if part not in _BUFFERS]
                frozen = [f".{p}" for p in parameters if not self._is_trained(member.tensors[p])]
                for part in [""] if frozen and len(frozen) == len(parameters) else frozen:
                    yield f"{indent}self.{name}{part}.requires_grad_(False)"
                continue
            value = member.tensors[""]
            sizes = [str(n) for n in value.shape] or ["()"]
            empty = f"torch.empty({', '.join([*sizes, *typed(value.dtype)])})"
            if value.is_trained and "float" in value.dtype:
                yield from wrapped(indent, f"self.{name} = ", [f"nn.Parameter({empty})"])
            else:
                yield from wrapped(indent, "", [f'self.register_buffer("{name}", {empty})'])

    def _is_trained(self, value: Value) -> bool:
        """A frozen graph no longer says what was trained, and a layer's weights will have been."""
        return value.is_trained or (self._trains_constants and value.is_weight)


def typed(dtype: str) -> list[str]:
    """The argument that PyTorch needs to make a tensor of this type."""
    return [] if dtype == "float32" else [f"dtype=torch.{dtype}"]


def filled(number: int, like: Value, shape: tuple[int, ...] | None = None) -> Value:
    """For a parameter that PyTorch's layer has, and the original does not."""
    array: Array = np.full(
        like.shape if shape is None else shape, number, dtypes.BY_NAME[like.dtype].numpy
    )
    return ops.constant(array, like.dtype)


def _name_of(weight: Node) -> str:
    """The variable's own name, or else its place among the saved objects."""
    if not is_default_name(weight.name.rpartition("/")[2]):
        return re.sub("/part_[0-9]+$", "", weight.name)
    key = weight.attrs["key"] or ""
    return keys.unmarked(key) if keys.MARK in key else weight.name.rpartition("/")[0]


def _layer_of(tensors: Mapping[str, Value]) -> str:
    """The scope that a layer's variables share, or else its kernel's name less any "_w"."""
    stored = [node for each in tensors.values() for node in weights_in([each])]
    paths = [_name_of(node).split("/") for node in stored if node.attrs["key"] is not None]
    if not paths:
        return ""
    common = [parts[0] for parts in zip(*(path[:-1] for path in paths), strict=False)]
    common = next(
        (common[:n] for n in range(len(common)) if any(p[n] != common[n] for p in paths)), common
    )
    scope = "/".join(common or paths[0][:-1])
    if scope and not _ROLE.sub("", paths[0][-1]):
        return _OF_A_CELL.sub("", scope)
    return "/".join(filter(None, [*paths[0][:-1], _ROLE.sub("", paths[0][-1])]))
