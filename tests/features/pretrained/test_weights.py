"""What the plan pins, and what it refuses."""

import json
import shutil

import huggingface_hub
import pytest

from mlcore.config import load_config
from mlcore.errors import ConfigError, FormatError, MlcoreError
from mlcore.features.pretrained.weights import pin_encoders, stored_files
from mlcore.storage.workspace import Workspace
from tests.encoders import modules, write_bert
from tests.pipelines import write_project


def project(folder, encoder="bert", **options):
    features = {"review": {"type": "text", "encoder": encoder, **options}}
    return load_config(write_project(folder, days=0, features=features))


def test_a_run_keeps_the_weights_that_its_folder_had_and_the_store_holds_each_once(tmp_path):
    original = (write_bert(tmp_path / "bert") / "model.safetensors").read_bytes()
    config = project(tmp_path)
    first = pin_encoders(config)
    assert pin_encoders(project(tmp_path, str(shutil.copytree(tmp_path / "bert", tmp_path / "copy")))) == first
    assert len(list(tmp_path.glob(".mlcore/**/model.safetensors"))) == 1

    write_bert(tmp_path / "bert", seed=1)
    assert pin_encoders(config) != first
    shutil.rmtree(tmp_path / "bert")
    assert stored_files(Workspace.of(config), first["review"])[1]["model.safetensors"] == original


def test_a_name_on_the_hub_is_fetched_once_and_keeps_its_commit(tmp_path, monkeypatch):
    asked = []

    def snapshot_download(name, revision, allow_patterns):
        asked.append(revision)
        commit = revision or str(len(asked))
        return str(write_bert(tmp_path / "hub" / commit, seed=int(commit)))

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    config = project(tmp_path, "owner/model")
    first, requests = pin_encoders(config), len(asked)
    assert (pin_encoders(config), len(asked)) == (first, requests)

    shutil.rmtree(tmp_path / ".mlcore/shop/outputs")
    assert pin_encoders(config) == first
    assert pin_encoders(project(tmp_path, "owner/model@7")) != first


def test_a_name_that_was_pinned_without_some_files_is_fetched_again_at_its_commit(tmp_path, monkeypatch):
    folder, asked = write_bert(tmp_path / "hub/abc"), []
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda _, revision, **__: asked.append(revision) or folder
    )
    config = project(tmp_path, "owner/model")
    first = pin_encoders(config)
    (pin,) = (tmp_path / ".mlcore/shop/encoders").iterdir()
    pin.write_text(json.dumps(json.loads(pin.read_text()) | {"sought": []}))
    (folder / "sentence_bert_config.json").write_text("{}")
    assert pin_encoders(config) != first
    assert asked[2:] == ["abc", "abc"]


def test_an_unreachable_hub_can_be_tried_again(tmp_path, monkeypatch):
    def snapshot_download(*_, **__):
        raise huggingface_hub.errors.LocalEntryNotFoundError("No route.")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    with pytest.raises(MlcoreError, match=r"owner/model .* name its folder") as failure:
        pin_encoders(project(tmp_path, "owner/model"))
    assert failure.value.retryable


def test_changed_weights_in_the_store_are_not_used(tmp_path):
    write_bert(tmp_path / "bert")
    config = project(tmp_path)
    pinned = pin_encoders(config)
    (stored,) = tmp_path.glob(".mlcore/**/model.safetensors")
    write_bert(stored.parent, seed=1)
    with pytest.raises(FormatError, match="damaged"):
        stored_files(Workspace.of(config), pinned["review"])


WITH_DENSE = {"modules.json": modules("Pooling", "Dense"), "1_Pooling/config.json": "{}"}
UNIGRAM = {"model": {"type": "Unigram"}, "normalizer": None, "pre_tokenizer": None, "added_tokens": []}


@pytest.mark.parametrize(
    ("changes", "files", "options", "message"),
    [
        ({"model_type": "roberta"}, {}, {}, "is a roberta model"),
        ({"auto_map": {"AutoModel": "model.Model"}}, {}, {}, "needs code of its own"),
        ({"position_embedding_type": "alibi"}, {}, {}, "position_embedding_type alibi"),
        ({}, {"tokenizer.json": json.dumps(UNIGRAM)}, {}, "tokenizer of the kind Unigram"),
        ({"tokenizer_class": "BertJapaneseTokenizer"}, {}, {}, "kind BertJapaneseTokenizer"),
        ({}, {"model.safetensors": None, "pytorch_model.bin": ""}, {}, "has no model.safetensors"),
        ({}, {"vocab.txt": None}, {}, "has neither tokenizer.json nor vocab.txt"),
        ({}, {"config.json": "{"}, {}, "settings that cannot be read"),
        ({}, {"config.json": None}, {"encoder": "./bert"}, "has no config.json"),
        ({}, {"1_Pooling/config.json": '{"pooling_mode": "lasttoken"}'}, {}, "pools its tokens by lasttoken"),
        ({}, {"1_Pooling/config.json": '{"pooling_mode_weightedmean_tokens": true}'}, {}, "by weightedmean"),
        ({}, {"modules.json": modules("Pooling", "LayerNorm")}, {}, "has the modules .*2_LayerNorm"),
        ({}, {"modules.json": modules("Pooling")}, {}, "lacks 1_Pooling/config.json"),
        ({}, WITH_DENSE | {"2_Dense/config.json": '{"use_residual": true}'}, {}, "kind of dense layer"),
        ({}, WITH_DENSE | {"2_Dense/config.json": "{}"}, {}, "has no 2_Dense/model.safetensors"),
        ({"_name_or_path": "e5-base"}, {"1_Pooling/config.json": '{"include_prompt": false}'}, {}, "its prompt out"),
        ({}, {}, {"type": "image"}, "is a bert model, which is not supported for images"),
        ({}, {}, {"fine_tune": 3}, "has 2 layers"),
    ],
)
def test_what_cannot_be_run_exactly_is_refused_by_name(tmp_path, changes, files, options, message):
    folder = write_bert(tmp_path / "bert", **changes)
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).unlink() if text is None else (folder / name).write_text(text)
    with pytest.raises(ConfigError, match=rf"features.review.encoder: {folder} .*{message}"):
        pin_encoders(project(tmp_path, **options))
