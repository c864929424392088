"""A text encoder's vectors, against BERT written out in numpy."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import erf, softmax

from mlcore.config import load_config
from mlcore.features.pretrained.encoders import new_encoder
from mlcore.features.pretrained.supported import text_model
from mlcore.features.pretrained.weights import pin_encoders, stored_files
from mlcore.records.encoders import EncoderSpec
from mlcore.storage.workspace import Workspace
from tests.encoders import (
    AWKWARD_TEXTS,
    HEADS,
    LAYERS,
    TOKENS,
    WIDTH,
    bert_arrays,
    modules,
    write_bert,
    write_distilbert,
)
from tests.pipelines import write_project

POOLING, PROMPTS = "1_Pooling/config.json", "config_sentence_transformers.json"


def token_vectors(*words):
    arrays = bert_arrays()

    def dense(name, values):
        return values @ arrays[f"{name}.weight"].T + arrays[f"{name}.bias"]

    def norm(name, values):
        scores = (values - values.mean(1, keepdims=True)) / values.std(1, keepdims=True)
        return scores * arrays[f"{name}.LayerNorm.weight"] + arrays[f"{name}.LayerNorm.bias"]

    ids = [TOKENS.index(each) for each in ("[CLS]", *words, "[SEP]")]
    tables = [arrays[f"embeddings.{each}_embeddings.weight"] for each in ("word", "position", "token_type")]
    hidden = norm("embeddings", tables[0][ids] + tables[1][: len(ids)] + tables[2][0])
    for layer in (f"encoder.layer.{index}" for index in range(LAYERS)):
        query, key, value = (
            dense(f"{layer}.attention.self.{each}", hidden).reshape(len(ids), HEADS, -1).swapaxes(0, 1)
            for each in ("query", "key", "value")
        )
        heard = softmax(query @ key.swapaxes(1, 2) / (WIDTH / HEADS) ** 0.5, axis=2) @ value
        heard = dense(f"{layer}.attention.output.dense", heard.swapaxes(0, 1).reshape(hidden.shape))
        hidden = norm(f"{layer}.attention.output", hidden + heard)
        inner = dense(f"{layer}.intermediate.dense", hidden)
        hidden = norm(f"{layer}.output", hidden + dense(f"{layer}.output.dense", inner * (1 + erf(inner / 2**0.5)) / 2))
    return hidden


def pinned(folder, files):
    """The store and the digest of the encoder in the folder, once these files are added to it."""
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    features = {"review": {"type": "text", "encoder": str(folder)}}
    config = load_config(write_project(folder.parent, days=0, features=features))
    return Workspace.of(config), pin_encoders(config)["review"]


def assert_embeds_good_film_as(expected, folder, files, tolerance=1e-3):
    workspace, weights = pinned(folder, files)
    encoder = new_encoder(workspace.home.url, EncoderSpec(weights=weights, type="text"))
    found = encoder.embed([*AWKWARD_TEXTS, "Good film"]).numpy()
    assert found[-1] == pytest.approx(expected / np.linalg.norm(expected), abs=tolerance)


def test_a_plain_bert_gives_the_mean_of_its_tokens(tmp_path):
    assert_embeds_good_film_as(token_vectors("good", "film").mean(0), write_bert(tmp_path / "bert"), {})


def test_distilbert_gives_the_vectors_of_the_same_bert(tmp_path):
    write_distilbert(tmp_path / "bert")
    assert_embeds_good_film_as(token_vectors("good", "film").mean(0), tmp_path / "bert", {}, tolerance=5e-3)


def test_a_sentence_model_lowers_prompts_pools_and_projects(tmp_path):
    folder, random = write_bert(tmp_path / "bert", lowercase=False), np.random.default_rng(0)
    kernel, bias = (random.normal(0, 0.1, shape).astype(np.float32) for shape in ((5, 4 * WIDTH), 5))
    (folder / "2_Dense").mkdir()
    save_file({"linear.weight": kernel, "linear.bias": bias}, folder / "2_Dense/model.safetensors")
    files = {
        "modules.json": modules("Pooling", "Dense", "Normalize"),
        "sentence_bert_config.json": {"do_lower_case": True},
        PROMPTS: {"prompts": {"review": "the "}, "default_prompt_name": "review"},
        POOLING: {"pooling_mode": ["max", "cls", "mean", "mean_sqrt_len_tokens"]},
        "2_Dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"},
    }
    tokens = token_vectors("the", "good", "film")
    pooled = np.concatenate([tokens.max(0), tokens[0], tokens.mean(0), tokens.sum(0) / len(tokens) ** 0.5])
    assert_embeds_good_film_as(np.tanh(kernel @ pooled + bias), folder, files)


@pytest.mark.parametrize(
    ("name", "files", "pooling", "prompt"),
    [
        ("bert", {POOLING: {"pooling_mode": "cls"}}, ["cls"], ""),
        ("bert", {POOLING: {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}}, ["cls", "mean"], ""),
        ("bert", {PROMPTS: {"prompts": {"query": "find: ", "document": ""}}}, ["mean"], ""),
        ("bert", {PROMPTS: {"prompts": {"query": "find: ", "document": "page: "}}}, ["mean"], "find: "),
        ("bert", {PROMPTS: {"prompts": {"query": "find: ", "classification": "sort: "}}}, ["mean"], "sort: "),
        ("e5-small-v2", {PROMPTS: {"prompts": {"query": "", "document": ""}}}, ["mean"], "query: "),
        ("bert", {"README.md": '# Each input text should start with "query: " or "passage: ".'}, ["mean"], "query: "),
    ],
)
def test_pooling_and_prompt_are_the_models_own(tmp_path, name, files, pooling, prompt):
    _, stored = stored_files(*pinned(write_bert(tmp_path / name), files))
    settings = text_model(stored).sentences
    assert (settings.pooling, settings.prompt) == (pooling, prompt)
