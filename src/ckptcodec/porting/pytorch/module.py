"""A forward pass as the text of model.py, and the tensors that go with it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from ckptcodec.core import folding
from ckptcodec.errors import RefusalError, refusal, shell_word
from ckptcodec.model.nodes import Node, Value
from ckptcodec.model.reading import Model
from ckptcodec.model.signatures import spelt_shape
from ckptcodec.porting.pytorch import arithmetic, layers, movement, names, sequences, windows
from ckptcodec.porting.pytorch.members import Members
from ckptcodec.porting.pytorch.program import TYPES, Code, Program
from ckptcodec.porting.pytorch.statements import SHORT_NAMES, WIDTH

RULES = arithmetic.RULES | movement.RULES | windows.RULES | layers.RULES | sequences.RULES
SOURCE, WEIGHTS = "model.py", "model.safetensors"

_LOAD = f'''def load():
    """The model with its weights, in evaluation mode."""
    model = Model()
    model.load_state_dict(load_file(Path(__file__).with_name("{WEIGHTS}")))
    return model.eval()'''
_TRAIN = '''    def train(self, mode=True):
        """As in Keras, a frozen batch norm goes on using its moving statistics."""
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)):
                is_trained = any(each.requires_grad for each in layer.parameters())
                layer.train(mode and (is_trained or not layer.affine))
        return self'''


class Module(NamedTuple):
    source: str
    #: By their names in the module's ``state_dict``.
    tensors: dict[str, Value]


def compile_model(model: Model) -> Module:
    """Raises a refusal that lists everything which has no counterpart in PyTorch."""
    nodes = model.nodes
    program, arguments = _program(model, nodes, shared=())
    if not program.faults and (shared := program.members.used_in_several_forms()):
        program, arguments = _program(model, nodes, shared)
    if program.faults:
        raise _refusal(model, nodes, program)
    return Module(_text(model, nodes, program, arguments), program.members.state())


def _program(model: Model, nodes: list[Node], shared: Container[Node]) -> tuple[Program, list[str]]:
    is_frozen = bool(model.tracer and not model.tracer.has_variables)
    program = Program(
        Members(shared, trains_constants=is_frozen), RULES, nodes, model.outputs.values()
    )
    program.names_by_node = model.network is not None
    program.is_served = model.is_served
    arguments = []
    for name, value in model.inputs.items():
        arguments.append(program.body.token(_argument(name, len(model.inputs)), is_fixed=True))
        program.codes[value] = Code(arguments[-1])
    program.device = f"{arguments[0]}.device" if arguments else "None"
    for node in model.tracer.assigned.intersection(nodes) if model.tracer else ():
        node.fault = "each call of the model changes this variable, which is not supported"
    program.compile(nodes)
    if not program.faults:
        program.body.add("return", [], list(map(program.plain, model.outputs.values())))
    return program, arguments


def _argument(name: str, count: int) -> str:
    found = names.identifier(name.removesuffix(":0"), "input")
    if count == 1 and re.fullmatch(r"(?:placeholder|input|[xyz])(?:_[0-9]+)?|.{17,}", found):
        return "inputs"
    return f"{found}_in" if found in (*SHORT_NAMES, "input", "id", "type") else found


@cache
def _helpers() -> dict[str, str]:
    """By name, the definitions that a module may need. Each comes after those that it uses."""
    text = files(__package__).joinpath("helpers.py.txt").read_text("utf-8")
    return {re.findall(r"\w+", each)[1]: each for each in text.strip().split("\n\n\n")}


def _text(model: Model, nodes: list[Node], program: Program, arguments: list[str]) -> str:
    space = names.of_locals([*_helpers(), *SHORT_NAMES])
    tokens, body = program.body.lines(space, program.members.spell)
    parameters = ["self", *(tokens[each] for each in arguments)]
    header = f"    def forward({', '.join(parameters)}):"
    if len(header) > WIDTH:
        header = (
            "    def forward(\n" + "".join(f"        {each},\n" for each in parameters) + "    ):"
        )
    lines = ["class Model(nn.Module):", "    def __init__(self):", "        super().__init__()"]
    lines += [*program.members.lines(), "", header, *_shapes(model, parameters[1:]), *body]
    if any(node.attrs.get("frozen") and not node.attrs["fixed"] for node in nodes):
        lines += ["", _TRAIN]

    parts = ["\n".join(lines), _LOAD]
    for name, definition in reversed(_helpers().items()):
        if any(re.search(rf"(?<![\w.]){name}\b", _without_remarks(part)) for part in parts):
            parts.insert(0, definition)
    code = _without_remarks("\n".join(parts))
    imports = ["import torch"] if re.search(r"\btorch\.", code) else []
    imports += ["import torch.nn.functional as F"] if re.search(r"\bF\.", code) else []
    imports += ["from safetensors.torch import load_file", "from torch import nn"]
    source = names.harmless(re.split(r"[/\\]", model.file)[-1])
    start = f'"""The model in {source}, for PyTorch."""\n\nfrom pathlib import Path\n\n'
    return "\n\n\n".join([start + "\n".join(imports), *parts]) + "\n"


def _without_remarks(code: str) -> str:
    return re.sub(r'(?s)""".*?"""|#[^\n]*', "", code)


def _shapes(model: Model, arguments: list[str]) -> Iterator[str]:
    """A comment for each input and output."""
    outputs = [f"returns {names.harmless(name)}" for name in model.outputs]
    keys: dict[Value, str] = {}
    if network := model.network:
        keys.update(zip(network.inputs.values(), network.input_keys, strict=False))
        keys.update(zip(network.outputs.values(), network.output_keys, strict=False))
    for name, value in zip(
        [*arguments, *outputs], [*model.inputs.values(), *model.outputs.values()], strict=True
    ):
        key = f" (the key {names.harmless(keys[value])} in Keras)" if value in keys else ""
        yield f"        # {name}{key}: {value.dtype} {spelt_shape(value.known_shape)}"


def _refusal(model: Model, nodes: list[Node], program: Program) -> RefusalError:
    by_cause = defaultdict(list)
    for node, why in program.faults.items():
        by_cause[node.kind, why].append(node.name)
    reasons = [f"{op} at {folding.listed(found)}: {why}" for (op, why), found in by_cause.items()]
    fed, weighted = set(model.inputs.values()), set()
    for node in nodes:
        if not fed.isdisjoint(node.inputs):
            fed.update(node.outputs)
            has_weights = node.weights or any(
                v.is_weight or v.node in weighted for v in node.inputs
            )
            weighted.update([node] if has_weights else [])
    before = [
        each.node
        for node in nodes
        if node in program.spoiled
        for each in node.inputs
        if each in fed and each.node not in program.spoiled and each.op != "Input"
    ]
    if before:
        last = _name_to_give(model, max(before, key=lambda node: node.serial))
        reasons.append(f"The last output before that which can be exported is: --output {last}")
    outer = [node for node in nodes if node in program.faults]
    calls = model.network.calls if model.network else []
    weighted.update(
        call.outputs[0].node for call in calls if any(w.weights for w in call.layer.walk())
    )
    # The faulty nodes that a sound one takes a tensor from
    sound = (node for node in nodes if node not in program.faults)
    starts = dict.fromkeys(v for node in sound for v in node.inputs if v.node in program.faults)
    can_start = all(v in fed and v.op != "Input" and v.dtype in TYPES for v in starts)
    if starts and can_start and weighted and weighted.isdisjoint(outer):
        options = " ".join(f"--input {_name_to_give(model, each.node)}" for each in starts)
        reasons.append(f"No weights come before that, so the model can start there: {options}")
    return refusal("this model cannot be exported to PyTorch", reasons, model.file)


def _name_to_give(model: Model, node: Node) -> str:
    calls = model.network.calls if model.network else []
    owners = (call.name for call in calls if any(each.node is node for each in call.outputs))
    return shell_word(next(owners, node.name))
