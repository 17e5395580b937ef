"""Run under transformers 4, whose loaders fill models from TensorFlow's checkpoints.

The arguments are checkpoints. Beside each is reference.json, a configuration; the model's outputs
are saved there as reference.pt.
"""

import json
import sys
from pathlib import Path

import torch
import transformers


def outputs(model):
    ids = torch.tensor([[2, 5, 6, 7, 8, 3]])
    more = {"decoder_input_ids": ids[:, :4]} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        found = model.eval()(ids, **more)
    return {name: value for name, value in found.items() if torch.is_tensor(value)}


def load(checkpoint, settings):
    config = transformers.AutoConfig.for_model(**settings)
    model = getattr(transformers, settings["architectures"][0])(config)
    for parameter in model.parameters():
        parameter.data.fill_(float("nan"))  # so that whatever the loader misses shows
    loader = getattr(transformers, f"load_tf_weights_in_{config.model_type}")
    if config.model_type == "gpt2":
        loader(model.transformer, config, checkpoint)
    elif config.model_type == "electra":
        is_generator = settings["architectures"] == ["ElectraForMaskedLM"]
        loader(model, config, checkpoint, "generator" if is_generator else "discriminator")
    elif settings["architectures"] == ["AlbertModel"]:
        loader(torch.nn.ModuleDict({"albert": model}), config, checkpoint)
    elif settings["architectures"] == ["BertModel"]:
        loader(torch.nn.ModuleDict({"bert": model}), config, checkpoint)
    elif settings["architectures"] == ["BertForQuestionAnswering"]:
        # That loader has no place for the pooler, and looks for the head at cls.classifier.
        whole = transformers.BertForSequenceClassification(config)
        whole.cls = torch.nn.ModuleDict({"classifier": model.qa_outputs})
        whole.bert.embeddings, whole.bert.encoder = model.bert.embeddings, model.bert.encoder
        loader(whole, config, checkpoint)
    elif settings["architectures"] == ["BertForSequenceClassification"]:
        model.classifier.bert = model.bert  # it looks for that head at the top
        loader(model.classifier, config, checkpoint)
    else:
        loader(model, config, checkpoint)
    return model


if __name__ == "__main__":
    assert transformers.__version__.startswith("4.")
    for prefix in map(Path, sys.argv[1:]):
        model = load(str(prefix), json.loads(prefix.with_name("reference.json").read_text()))
        torch.save(outputs(model), prefix.with_name("reference.pt"))
