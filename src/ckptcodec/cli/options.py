"""Options that several commands take, and the pages, traces and rules files that they name."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from ckptcodec.discovery.find import find_by_prefix
from ckptcodec.errors import CheckpointError, InvalidArgumentError, UnsupportedError
from ckptcodec.formats import registry
from ckptcodec.storage.paths import resolve
from ckptcodec.storage.store import StorePath

if TYPE_CHECKING:
    from ckptcodec.engine.guard import Overwrite, Report

_FORCE = "ckptcodec.force"
Decorator = Callable[[Any], Any]

_STORAGE_OPTIONS = "ckptcodec.storage_options"


class ReportFile(NamedTuple):
    kind: Report
    path: StorePath
    overwrite: Overwrite

    def write(self, content: bytes) -> None:
        self.kind.write(self.path, content, self.overwrite)


def note_force(context: click.Context, _: click.Parameter, is_given: bool) -> bool:
    """The callback of ``--force``, which holds for every file that the command writes."""
    context.meta[_FORCE] = is_given
    return is_given


def checked(kind: Report, given: str, default: Overwrite = None) -> ReportFile:
    """Refuse a path before the work is done, and not after. ``default`` is for no ``--force``."""
    path = resolve(given)
    if not path.store.is_local:
        raise InvalidArgumentError(f"{kind.noun} is written to a local file", file=str(path))
    file = ReportFile(kind, path, click.get_current_context().meta.get(_FORCE) or default)
    kind.require_writable(path, file.overwrite)
    return file


def page(context: click.Context, _: click.Parameter, given: str | None) -> ReportFile | None:
    """The callback of ``--html``."""
    if given is None or context.resilient_parsing:
        return None
    from ckptcodec.engine import guard  # only a command that writes has to wait for it

    return checked(guard.PAGE, given)


def resolved(path: str) -> StorePath:
    """A path or a URL, with the options of the command that is running."""
    return resolve(path, click.get_current_context().meta.get(_STORAGE_OPTIONS))


def path(name: str, **details: Any) -> Decorator:
    """An argument that reaches the command as a StorePath, or with ``nargs`` as several."""

    def convert(context: click.Context, _: click.Parameter, given: str | tuple[str, ...]) -> Any:
        if context.resilient_parsing:  # a shell asks for completions
            return given
        return resolved(given) if isinstance(given, str) else tuple(map(resolved, given))

    return click.argument(name, type=click.Path(readable=False), callback=convert, **details)


#: Has a shell complete the names of files.
files = click.Path().shell_complete
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
verify = click.option(
    "--verify/--no-verify", default=True, help="Check the checksums of what is read (default)."
)
force = click.option(
    "--force",
    is_flag=True,
    is_eager=True,  # the paths of reports need it
    callback=note_force,
    help="Replace the files to be written, if they exist.",
)
skip_unsupported = click.option(
    "--skip-unsupported", is_flag=True, help="Leave out tensors that the target cannot hold."
)
html = click.option(
    "--html",
    metavar="FILE",
    shell_complete=files,
    callback=page,
    help="Also write a page to open in a browser.",
)


state_file = click.option(
    "--state-file", is_flag=True, help="Also name the target in its folder's `checkpoint` file."
)
steps = click.option(
    "--steps",
    metavar="PATTERN",
    help="Which names make the run, and where the step is, such as 'fold1_epoch{step}'.",
)
ema = click.option("--ema", is_flag=True, help="Put each moving average in its variable's place.")


def rules(command: Any) -> Any:
    def convert(context: click.Context, _: click.Parameter, given: str | None) -> Any:
        return given if given is None or "://" not in given else resolved(given)

    command = click.option("--reverse", is_flag=True, help="Run the rules backwards.")(command)
    text = "A TOML file of rules, or a built-in set: bert, gpt2 or t5."
    return click.option(
        "--rules", metavar="FILE|NAME", shell_complete=files, callback=convert, help=text
    )(command)


def _pairs(items: tuple[str, ...]) -> dict[str, str]:
    parts = [item.partition("=") for item in items]
    if not all(equals for _, equals, _ in parts):
        raise click.BadParameter("give KEY=VALUE")
    return {key: value for key, _, value in parts}


metadata = click.option(
    "--metadata",
    metavar="KEY=VALUE",
    multiple=True,
    callback=lambda context, parameter, items: _pairs(items),
    help="For a safetensors target; may be repeated.",
)


def require_new_target(target: StorePath, verb: str) -> None:
    """Whoever forgets the target would otherwise be told to replace the last source."""
    if find_by_prefix(target):
        raise click.UsageError(
            f"the last argument is the TARGET, and {target} exists. To {verb} it too, add a new "
            "name after it; to replace it, pass --force"
        )


def _globs(name: str, verb: str) -> Decorator:
    text = f"{verb} the tensors that match; may be repeated."
    return click.option(name, metavar="GLOB", multiple=True, help=text)


exclude = _globs("--exclude", "Leave out")


def filters(command: Any) -> Any:
    return _globs("--include", "Take only")(exclude(command))


def format(default: str) -> Decorator:
    return click.option(
        "--format",
        type=click.Choice(registry.writable()),
        help=f"Of the target. By default that of its suffix or of what is there, or {default}.",
    )


def _connect(context: click.Context, _: click.Parameter, address: str | None) -> Any:
    if address is None or context.resilient_parsing:
        return None
    try:
        from distributed import Client
    except ImportError:
        raise UnsupportedError("--scheduler needs the extra ckptcodec[dask]") from None
    try:
        client = Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError):
        raise CheckpointError("there is no Dask scheduler at the address given") from None
    return context.with_resource(client).get_executor()


scheduler = click.option(
    "--scheduler",
    "executor",
    metavar="ADDRESS",
    callback=_connect,
    help="Of a Dask cluster to use.",
)


def _set_storage_options(
    context: click.Context, _: click.Parameter, items: tuple[str, ...]
) -> None:
    options: dict[str, Any] = _pairs(items)
    for key, text in options.items():
        if text in ("true", "false") or text.startswith("{"):
            with suppress(ValueError):
                options[key] = json.loads(text)
    context.meta[_STORAGE_OPTIONS] = options


storage = click.option(
    "--storage-option",
    metavar="KEY=VALUE",
    multiple=True,
    expose_value=False,
    is_eager=True,  # the paths need it
    callback=_set_storage_options,
    help="For URLs, such as anon=true; may be repeated.",
)
