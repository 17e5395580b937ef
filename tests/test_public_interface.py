"""What programs are written against stays as it is. public_interface.txt has all of it.

A line of that file changes only to add an optional argument, or with a step in CHANGELOG.md.
`python -m tests.test_public_interface` prints it afresh.
"""

import inspect
from pathlib import Path

import click

import ckptcodec as cc
from ckptcodec.cli import parsing

LISTED = Path(__file__).with_name("public_interface.txt")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def describe(name, value):
    if inspect.isfunction(value):
        yield name + signature(value)
    elif inspect.isclass(value) and issubclass(value, BaseException):
        yield f"{name}: {', '.join(base.__name__ for base in value.__mro__[1:-2])}"
    elif inspect.isclass(value) and not hasattr(value, "DESCRIPTOR"):
        yield name + signature(value)
        for member, held in inspect.getmembers(value):
            if member.startswith("_"):
                continue
            if inspect.isfunction(held):
                yield f"{name}.{member}{signature(held)}"
            elif isinstance(held, property):
                yield f"{name}.{member}"
    else:
        yield name


def interface():
    for module in (cc, cc.compat, cc.proto):
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    context = click.Context(parsing.commands)
    for name in parsing.commands.list_commands(context):
        for each in parsing.commands.get_command(context, name).params:
            if isinstance(each, click.Argument):
                yield f"{name} {each.name.upper()} nargs={each.nargs} required={each.required}"
                continue
            choices = "|".join(sorted(getattr(each.type, "choices", ())))
            value = "" if each.is_flag else f" {choices or each.type.name}{'...' * each.multiple}"
            yield f"{name} {'/'.join(each.opts + each.secondary_opts)}{value}"


def test_the_names_signatures_and_flags_are_those_that_are_listed():
    assert list(interface()) == LISTED.read_text().splitlines()


def test_few_modules_lie_loose():
    assert len(list(Path(cc.__file__).parent.glob("*.py"))) <= 8


if __name__ == "__main__":
    print(*interface(), sep="\n")
