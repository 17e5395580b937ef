"""The options that choose a part of a model, which ``describe`` and ``export`` share."""

from __future__ import annotations

import json
from typing import Any

import click


def _feeds(context: click.Context, _: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    feeds = {}
    for each in given:
        name, _equals, value = each.rpartition("=")
        try:
            feeds[name.strip()] = json.loads(value.lower().replace("nan", "NaN"))
        except ValueError:
            name = ""
        if not name:
            raise click.BadParameter(f"{each!r} is not like keep_prob=1.0 or is_training=false")
    return feeds


def choice(command: Any) -> Any:
    for option in (
        click.option(
            "--feed",
            "feeds",
            metavar="NAME=VALUE",
            multiple=True,
            callback=_feeds,
            help="Give a placeholder a constant, such as keep_prob=1.0; may be repeated.",
        ),
        click.option(
            "--output",
            "outputs",
            metavar="NAME",
            multiple=True,
            help="The node or layer to end at; may be repeated.",
        ),
        click.option(
            "--input",
            "inputs",
            metavar="NAME",
            multiple=True,
            help="The node or layer to start from; may be repeated.",
        ),
        click.option("--signature", metavar="NAME", help="Which of a SavedModel's signatures."),
    ):
        command = option(command)
    return command
