"""From a TOML file, a built-in name or dicts to a set of rules."""

from __future__ import annotations

import difflib
import re
import sys
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from importlib import resources
from typing import Any, TypeAlias, cast, get_args

from ckptcodec.core import dtypes
from ckptcodec.errors import CheckpointNotFoundError, InvalidArgumentError, refusal
from ckptcodec.rules import steps
from ckptcodec.rules.rule import Rule, RuleSet, Template, Unmatched
from ckptcodec.storage import text
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, is_path, resolve

Table: TypeAlias = Mapping[str, Any]
#: A file or a built-in name, the rules, or what a file would hold.
Rules: TypeAlias = AnyPath | Sequence[Table] | Table

_MAX_AXES = 32


def _is_integer(value: Any, least: int | None = None) -> bool:
    is_integer = hasattr(value, "__index__") and not isinstance(value, bool)
    return is_integer and (least is None or value >= least)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value)


def _is_names(value: Any) -> bool:
    return all(isinstance(name, str) and name for name in _as_list(value))


def _is_sizes(value: object) -> bool:
    return isinstance(value, Mapping) and all(_is_integer(size, 1) for size in value.values())


def _is_resize(value: object) -> bool:
    return (
        isinstance(value, Mapping)
        and value.keys() <= {"axis", "size", "fill"}
        and _is_integer(value.get("axis"))
        and _is_integer(value.get("size"), 0)
        and value.get("fill", "zeros") in ("zeros", "mean")
    )


def _is_pattern(value: object) -> bool:
    return isinstance(value, str) and value.count("->") == 1


def _is_reorder(value: Any) -> bool:
    return (
        isinstance(value, Mapping)
        and value.keys() == {"axis", "blocks"}
        and _is_integer(value["axis"])
        and _is_list(blocks := value["blocks"])
        and all(map(_is_integer, blocks))
        and sorted(blocks) == list(range(len(blocks)))
    )


def _is_amount(value: object) -> bool:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return is_number and abs(cast("float", value)) <= sys.float_info.max


def _is_create(value: object) -> bool:
    return (
        isinstance(value, Mapping)
        and value.keys() <= {"shape", "dtype", "value"}
        and isinstance(value.get("shape"), list | tuple)
        and len(value["shape"]) <= _MAX_AXES
        and all(_is_integer(length, 0) for length in value["shape"])
        and str(value.get("dtype", "float32")) in dtypes.BY_NAME
        and isinstance(value.get("value", 0), int | float | str)
    )


def _each(is_valid: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: all(map(is_valid, _as_list(value)))


#: For each key of a rule, a test of its value, and what the test asks for.
_KEYS = {
    "from": (_is_names, "a name or a list of names"),
    "to": (_is_names, "a name or a list of names"),
    "concat": (_is_integer, "the number of an axis"),
    "rearrange": (_each(_is_pattern), 'such as "i o -> o i"'),
    "sizes": (_is_sizes, "such as {heads = 12}"),
    "reorder": (_is_reorder, "such as {axis = 0, blocks = [1, 0, 2]}, with each block once"),
    "flip": (_each(_is_integer), "the number of an axis, or a list of them"),
    "add": (_each(_is_amount), "a finite number, or a list with one for each block"),
    "create": (_is_create, 'such as {shape = [8], value = 0, dtype = "float32"}'),
    "resize": (_is_resize, 'such as {axis = 0, size = 100, fill = "zeros"}, or with "mean"'),
    "split": (_is_integer, "the number of an axis"),
    "parts": (lambda v: _is_list(v) and all(_is_integer(n, 0) for n in v), "a list of lengths"),
    "value": (lambda v: isinstance(v, int | float | str), "a number, true, false or a string"),
    "drop": (lambda v: isinstance(v, bool), "true or false"),
    "optional": (lambda v: isinstance(v, bool), "true or false"),
}
_BUILT_IN = resources.files(__package__) / "builtin"


def built_in_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in _BUILT_IN.iterdir())


def read_if_given(
    given: Rules | None, reverse: bool, storage_options: StorageOptions
) -> RuleSet | None:
    if given is not None:
        return read(given, reverse=reverse, storage_options=storage_options)
    if reverse:
        raise InvalidArgumentError("there are no rules to reverse; give them with --rules (rules=)")
    return None


def read(given: Rules, *, reverse: bool = False, storage_options: StorageOptions = None) -> RuleSet:
    if isinstance(given, str) and given in built_in_names():
        rules = _parse((_BUILT_IN / f"{given}.toml").read_text("utf-8"), given)
    elif is_path(given):
        path = resolve(given, storage_options)
        if not path.is_file() and not path.is_pipe():
            known = ", ".join(built_in_names())
            message = f"this is neither a rules file nor one of the built-in sets ({known})"
            raise path.refusal() or CheckpointNotFoundError(message, file=str(path))
        rules = _parse(text.read(path), str(path))
    else:
        rules = _rule_set(given if isinstance(given, Mapping) else {"rule": given}, None)
    return rules.reversed() if reverse else rules


def _parse(content: str, name: str) -> RuleSet:
    try:
        document = tomllib.loads(content)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        last_line = f"at line {len(content.splitlines())}, the last"
        reason = str(error).replace("at end of document", last_line)
        raise InvalidArgumentError(f"this is not valid TOML: {reason}", file=name) from None
    if not document:
        raise InvalidArgumentError("it has no rules; each starts with a line [[rule]]", file=name)
    return _rule_set(document, name)


def _rule_set(document: Table, name: str | None) -> RuleSet:
    reasons = []
    for key in _unknown(document, ("rule", "unmatched")):
        hint = "; each rule starts with a line [[rule]]"
        reasons.append(f"unknown key {key!r}{_near(key, ['unmatched']) or hint}")
    unmatched, tables = document.get("unmatched", "keep"), document.get("rule", [])
    if unmatched not in get_args(Unmatched):
        reasons.append(f'unmatched must be "keep", "drop" or "error", not {unmatched!r}')
    if not isinstance(tables, list | tuple) or not all(isinstance(t, Mapping) for t in tables):
        reasons.append("the rules must be a list of tables; in a file, each starts with [[rule]]")
        tables = []

    rules = []
    for number, table in enumerate(tables, 1):
        faults = list(_faults_of_keys(table)) or list(_faults_of_combination(table))
        try:
            rules += [] if faults else [_rule(number, table)]
        except InvalidArgumentError as error:
            faults.append(str(error))
        label = f"rule {number} ({table['from']!r})" if "from" in table else f"rule {number}"
        reasons += [f"{label}: {fault}" for fault in faults]
    if reasons:
        raise refusal("the rules are not valid", reasons, name)
    return RuleSet(tuple(rules), unmatched, name)


def _faults_of_keys(table: Table) -> Iterator[str]:
    for key in _unknown(table, _KEYS):
        if key == "unmatched":
            yield "unmatched is of the whole file, so it goes above the first [[rule]]"
        else:
            known = f"; the keys are {', '.join(_KEYS)}"
            yield f"unknown key {key!r}{_near(key, _KEYS) or known}"
    for key, (is_valid, wanted) in _KEYS.items():
        if key in table and not is_valid(table[key]):
            yield f"{key} must be {wanted}, not {table[key]!r}"
    if "from" not in table and "create" not in table:
        yield "it has no from"


def _faults_of_combination(table: Table) -> Iterator[str]:
    if "create" in table:
        if table.keys() != {"to", "create"}:
            yield "a rule that creates has only to and create"
        return
    if table.get("drop"):
        if others := [key for key in table if key not in ("from", "drop", "optional")]:
            yield f"a rule that drops cannot have {' or '.join(others)}"
        return
    for side, key in (("from", "concat"), ("to", "split")):
        if len(_as_list(table.get(side))) > 1 and key not in table:
            yield f"a list in {side} needs {key} = AXIS"
        if key in table and not _is_list(table.get(side)):
            yield f"{key} needs a list in {side}"
    if "concat" in table and "to" not in table:
        yield "concat needs a name in to"
    if "sizes" in table and "rearrange" not in table:
        yield "sizes needs rearrange"
    if "parts" in table:
        side = "to" if "split" in table else "from"
        if "split" not in table and "concat" not in table:
            yield "parts needs split or concat"
        elif len(table["parts"]) != len(_as_list(table.get(side))):
            yield f"parts needs one length for each name in {side}"


def _rule(number: int, table: Table) -> Rule:
    texts = [_as_list(table[side]) if side in table else [] for side in ("from", "to")]
    numbers = {field for side in texts for each in side for field in Template(each).numbers}
    sources, targets = (tuple(Template(each, numbers) for each in side) for side in texts)
    if "concat" in table and any(source.fields != sources[0].fields for source in sources):
        raise InvalidArgumentError("the names that are joined must all have the same fields")
    for target in targets:
        if unknown := sorted(target.fields.difference(*(s.fields for s in sources[:1]))):
            raise InvalidArgumentError(f"to has {{{unknown[0]}}}, which from does not have")
    return Rule(
        number,
        sources,
        targets,
        tuple(_steps(table, len(sources), len(targets))),
        drops=table.get("drop", False),
        is_optional=table.get("optional", False),
    )


def _steps(table: Table, sources: int, targets: int) -> Iterator[steps.Step]:
    parts = tuple(map(int, table["parts"])) if "parts" in table else None
    if "concat" in table:
        yield steps.Concat(int(table["concat"]), sources, None if "split" in table else parts)
    if create := table.get("create"):
        shape = tuple(map(int, create["shape"]))
        yield steps.Create(shape, str(create.get("dtype", "float32")), create.get("value", 0))
    if "flip" in table:
        yield steps.Flip(tuple(map(int, _as_list(table["flip"]))))
    sizes = {axis: int(size) for axis, size in table.get("sizes", {}).items()}
    patterns = _as_list(table["rearrange"]) if "rearrange" in table else []
    words = [set(re.findall(r"\w+", pattern)) for pattern in patterns]
    for pattern, own in zip(patterns, words, strict=True):
        of_others = set[str]().union(*words) - own
        yield steps.Rearrange(pattern, {k: n for k, n in sizes.items() if k not in of_others})
    if reorder := table.get("reorder"):
        yield steps.Reorder(int(reorder["axis"]), tuple(map(int, reorder["blocks"])))
    if "add" in table:
        yield steps.Add(tuple(map(float, _as_list(table["add"]))))
    if resize := table.get("resize"):
        yield steps.Resize(int(resize["axis"]), int(resize["size"]), resize.get("fill", "zeros"))
    if "split" in table:
        yield steps.Split(int(table["split"]), targets, parts)
    if "value" in table:
        yield steps.Value(table["value"])


def _as_list(value: Any) -> list[Any]:
    return list(value) if _is_list(value) else [value]


def _unknown(table: Table, known: Collection[str]) -> list[str]:
    return [key for key in table if key not in known]


def _near(key: str, known: Collection[str]) -> str:
    near = difflib.get_close_matches(str(key).lower(), known, 1)
    return f"; did you mean {near[0]!r}?" if near else ""
