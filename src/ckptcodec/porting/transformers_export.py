"""Writing a checkpoint as a folder that transformers loads."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from ckptcodec.core import folding
from ckptcodec.engine.progress import Progress
from ckptcodec.errors import CheckpointError, warn
from ckptcodec.porting import config as configs
from ckptcodec.porting.config import Configuration, Settings
from ckptcodec.porting.encoder_graph import GraphFacts, read_facts
from ckptcodec.porting.export_folder import write_folder
from ckptcodec.porting.export_report import ExportReport
from ckptcodec.porting.families import FAMILIES, dialects
from ckptcodec.porting.families.base import TASK_HEADS, Shapes, is_under
from ckptcodec.porting.families.bert import Bert
from ckptcodec.porting.families.dialects import Ported
from ckptcodec.porting.families.settings import Config
from ckptcodec.porting.tokenizer import Tokenizer
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.lazy import LazyTensor, are_identical
from ckptcodec.tensors.sets import TensorSet, as_lazy_tensor
from ckptcodec.transform.plan import Plan
from ckptcodec.variables.table import Filter, Globs


def to_transformers(
    given: TensorSet,
    target: StorePath,
    family: str | None,
    config: Settings | list[Settings] | None,
    *,
    tokenizer: AnyPath | None,
    exclude: Globs,
    ema: bool,
    progress: Progress | None,
    storage_options: StorageOptions,
) -> ExportReport:
    """``config`` adds to the settings beside the checkpoint."""
    weights = Weights(given, family, exclude, ema=ema)
    dialect = weights.dialect
    sources = configs.resolved(dialect, config, storage_options)
    stated = configs.gather(dialect, given.path, sources)
    vocabulary = Tokenizer(
        dialect.family,
        stated.of_tokenizer,
        None if tokenizer is None else resolve(tokenizer, storage_options),
        [each for each in (given.path, *sources) if isinstance(each, StorePath)],
    )
    weights.port(stated.architecture)
    is_an_encoder = isinstance(dialect.family, Bert)
    graph = read_facts(given, weights.written) if is_an_encoder else GraphFacts()
    settled = Configuration(
        dialect, stated, weights.shapes(), weights.told, graph, vocabulary.files
    )
    final = settled.config
    weights.fit(final)
    final.setdefault("dtype", weights.commonest_type())
    of_tokenizer = vocabulary.settings(final)
    files = {configs.CONFIG: configs.encode(final)} | vocabulary.contents(of_tokenizer)

    vocabulary.require_no_rival_in(target)
    return ExportReport(
        path=str(target),
        to="transformers",
        family=dialect.family.name,
        config=final,
        tokenizer_config=of_tokenizer,
        assumed=settled.assumed | vocabulary.assumed,
        files=write_folder(target, weights.tensors, files, given, progress),
        written=weights.written,
        dropped=dict(sorted(weights.dropped.items())),
        nbytes=sum(tensor.nbytes for tensor in weights.tensors.values()),
    )


def is_of_a_family(source: TensorSet) -> bool:
    """False for a larger model that only has, say, a BERT under some scope as one of its parts."""
    if any(family.signature in source for family in FAMILIES.values()):
        return True
    try:
        weights = Weights(source, None, None, ema=False)
        weights.port(None)
    except CheckpointError:
        return False
    return not weights.has_other_layers()


class Weights:
    """A checkpoint's weights: first chosen, then ported, and then fitted to a configuration."""

    def __init__(self, source: TensorSet, family: str | None, exclude: Globs, *, ema: bool) -> None:
        plan = Plan(source, keeps_graph=False)
        plan.select(Filter(exclude=exclude))
        if ema:
            plan.use_averages()
        weights = set(plan.variables.weights())
        plan.drop([key for key in source if key not in weights], "training")
        plan.drop(plan.variables.doubtful_slots(), "unused")
        #: Why each of the source's keys that is left out is.
        self.dropped = {
            k: "training" if why == "average" else why for k, why in plan.dropped.items()
        }
        names = dialects.variable_names(source, plan.names)
        file = str(source.path) if source.path else None
        self.dialect = dialects.recognise(set(names.values()), family, file)
        self._family = self.dialect.family

        self._keys: dict[str, str] = {}  # by the variable's name without the model's scope
        for key, name in names.items():
            first = self._keys.setdefault(self.dialect.unscoped(name), key)
            if first != key and are_identical(source[first], source[key]):
                self.dropped[key] = "duplicate"  # a Keras file has a tied weight once per layer
            elif first != key:
                message = f"it has one place for {first!r} and {key!r}; choose with --exclude"
                raise self._family.misfit([message])
        self._unported = {name: plan.values_of(key) for name, key in self._keys.items()}
        self.told = self.dialect.told(self._unported)
        self._ported: dict[str, Ported] = {}  # by key
        #: The new names, by the old.
        self.written: dict[str, str] = {}
        #: By their new names.
        self.tensors: dict[str, LazyTensor] = {}

    def port(self, architecture: str | None) -> None:
        ported = self.dialect.port(self._unported, architecture)
        for name, key in self._keys.items():
            each = ported.get(name)
            # No family has a scalar weight. Outside the model, those are loss scales and the like.
            if each and (each.tensor.shape or each.name.startswith(self._family.scopes)):
                self._ported[key] = each
            else:
                self.dropped[key] = "training" if each else self.dialect.why_dropped
        known = {key: each for key, each in self._ported.items() if each.is_known}
        self.written = {key: each.name for key, each in known.items()}
        self.tensors = {each.name: each.tensor for each in known.values()}

    def shapes(self) -> Shapes:
        return {name: tensor.shape for name, tensor in self.tensors.items()}

    def has_other_layers(self) -> bool:
        family = self._family
        parts = {part for parts in family.architectures.values() for part in parts}
        names = (each.name for each in self._ported.values())
        return not all(name.startswith(family.scopes) or is_under(name, parts) for name in names)

    def commonest_type(self) -> str:
        return Counter(tensor.dtype.name for tensor in self.tensors.values()).most_common(1)[0][0]

    def fit(self, config: Config) -> None:
        """Keep exactly those that the model of this configuration loads, or raise."""
        wanted, model = self._family.weights(config), config["architectures"][0]
        neutral = self._family.neutral_weights(config)
        if self.tensors.keys().isdisjoint(neutral):
            self.tensors |= {name: as_lazy_tensor(name, array) for name, array in neutral.items()}
        if reasons := [*self._faults_of_shapes(wanted), *self._faults_of_the_rest(wanted, model)]:
            raise self._family.misfit(reasons)
        self.written = {key: name for key, name in self.written.items() if name in wanted}
        self.tensors = {name: self.tensors[name] for name in wanted}
        self.dropped |= {key: "unused" for key in self._ported if key not in self.written}
        if unused := sorted(key for key, why in self.dropped.items() if why == "unused"):
            warn(f"{model} has no use for these, so they are left out: {folding.listed(unused)}")

    def _faults_of_shapes(self, wanted: Shapes) -> Iterator[str]:
        found = self.shapes()
        if missing := [name for name in wanted if name not in found]:
            yield f"the checkpoint has nothing for {folding.listed(missing)}"
        mismatched = defaultdict(list)
        for name, shape in wanted.items():
            if found.get(name, shape) != shape:
                mismatched[found[name], shape].append(name)
        for (has, needs), names in mismatched.items():
            yield f"the shape is {list(has)}, but should be {list(needs)}: {folding.listed(names)}"

    def _faults_of_the_rest(self, wanted: Shapes, model: str) -> Iterator[str]:
        """A whole head can be left out. Without one of its layers, the model would be another."""
        family, used = self._family, self._family.architectures[model]
        others = {part for parts in family.architectures.values() for part in parts} - set(used)
        inside: list[str] = []
        strangers: list[str] = []
        for key, (name, _, is_known) in self._ported.items():
            is_spare = name.startswith(family.spare) or is_under(name, others)
            if is_known and (name in wanted or (is_spare and not is_under(name, used))):
                continue
            is_inside = name.startswith(family.scopes) or is_under(name, used)
            (inside if is_inside else strangers).append(key)
        if inside:
            yield f"the model has no place for {folding.listed(inside)}; --exclude leaves them out"
        if strangers and any(is_under(name, TASK_HEADS) for name in wanted):
            yield (
                f"{model} has no place for {folding.listed(strangers)}, which may be layers of its "
                "head; --to torch exports the whole graph. If the head does not use them, leave "
                "them out with --exclude"
            )
