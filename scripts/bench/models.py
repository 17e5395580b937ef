"""Describing and exporting models, as whole processes; and the speed of an exported ResNet50."""

from __future__ import annotations

import compileall
import runpy
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import ckptcodec as cc
from scripts import authors
from scripts.bench.export import BERT_BASE, MEASURED
from scripts.bench.timing import medians

SIZES = (20_000, 200_000)  # nodes


def _run(*words: object) -> float:
    """The peak MiB of a module that is run as a program."""
    command = [sys.executable, "-c", MEASURED, *map(str, words)]
    done = subprocess.run(command, capture_output=True, check=True, timeout=600)
    return int(done.stdout.split()[-1]) / 1024


def _resnet(folder: Path) -> None:
    import tf_keras

    if not (folder / "resnet").exists():
        for package in (Path(cc.__file__).parent, Path(sys.prefix)):
            compileall.compile_dir(package, quiet=2, workers=0)
        model = tf_keras.applications.ResNet50(weights=None)
        model.save(folder / "resnet.h5")
        model.save(folder / "resnet")


def against_saved_model_cli(folder: Path, rounds: int) -> Iterator[tuple[str, dict[str, float]]]:
    _resnet(folder)
    small = Path(__file__).parents[2] / "examples" / "models" / "served"
    for label, path in (("a SavedModel of four layers", small), ("ResNet50", folder / "resnet")):
        theirs = ("tensorflow.python.tools.saved_model_cli", "show", "--all", "--dir", path)
        jobs = {
            "ours": partial(_run, "ckptcodec", "describe", path),
            "theirs": partial(_run, *theirs),
        }
        yield label, medians(jobs, rounds)


def large_graphs(folder: Path, others: int) -> Iterator[tuple[int, float, float]]:
    """The nodes, seconds and peak MiB. A dense layer has 5 nodes, and ``others`` for gradients."""
    from tests.model import graphs

    for size in SIZES:
        nodes = [graphs.placeholder("out0", None, 4)]
        for i in range(size // (5 + others)):
            nodes += graphs.dense(f"product{i}", f"out{i}", 4)
            nodes.append(graphs.constant(f"bias{i}", np.ones(4, "f")))
            nodes.append(graphs.node(f"sum{i}", "BiasAdd", f"product{i}", f"bias{i}"))
            nodes.append(graphs.node(f"out{i + 1}", "Relu", f"sum{i}"))
            nodes += (
                graphs.node(f"gradients/{i}/{n}", "Mul", f"sum{i}", f"out{i}")
                for n in range(others)
            )
        job = partial(_run, "ckptcodec", "describe", graphs.frozen(folder / "large.pb", *nodes))
        yield size, medians({"ours": job}, 3)["ours"], job()


def listing_with_a_graph(folder: Path, rounds: int) -> dict[str, float]:
    """A BERT-base with Adam's slots. Its graph has a product and a gradient for each weight."""
    import tensorflow.compat.v1 as tf

    with (
        tf.Graph().as_default(),
        tf.variable_scope("", use_resource=False),
        tf.Session() as session,
    ):
        x, total = tf.placeholder(tf.float32, []), 0
        for name, array in authors.values(authors.bert(BERT_BASE)).items():
            if array.dtype == np.float32:
                weight = tf.get_variable(name, array.shape)
                total += tf.reduce_mean(tf.tanh(weight * x) ** 2)
        tf.train.AdamOptimizer().minimize(total)
        session.run(tf.global_variables_initializer())
        saver = tf.train.Saver()
        paths = {
            str(has): saver.save(session, str(folder / f"bert-{has}"), write_meta_graph=has)
            for has in (False, True)
        }
    return medians(
        {has: partial(_run, "ckptcodec", "ls", path) for has, path in paths.items()}, rounds
    )


def exporting(folder: Path, rounds: int) -> Iterator[tuple[str, float, float]]:
    """The source, the seconds and the peak MiB."""
    _resnet(folder)
    clear = partial(shutil.rmtree, folder / "ported", ignore_errors=True)
    for label, name in ((".h5", "resnet.h5"), ("SavedModel", "resnet")):
        job = partial(_run, "ckptcodec", "export", folder / name, folder / "ported")
        seconds = medians({"ours": job}, rounds, clear)["ours"]
        clear()
        yield label, seconds, job()


def forward_pass(folder: Path, rounds: int) -> Iterator[tuple[int, dict[str, float]]]:
    """For each size of batch. Each model gets images in its own layout."""
    import torch
    import transformers

    ours = runpy.run_path(str(folder / "ported" / "model.py"))["load"]()
    theirs = transformers.ResNetForImageClassification(
        transformers.ResNetConfig(num_labels=1000)
    ).eval()
    for batch in (1, 8):
        images = torch.rand(batch, 224, 224, 3)
        jobs = {
            "ours": partial(ours, images),
            "theirs": partial(theirs, images.permute(0, 3, 1, 2).contiguous()),
        }
        with torch.no_grad():
            yield batch, medians(jobs, rounds)
