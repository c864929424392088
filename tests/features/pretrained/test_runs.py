"""Whole runs with tiny encoders."""

import datetime as dt
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

import mlcore
from mlcore.cli.drafting import write_example
from mlcore.config import load_config
from mlcore.features.pretrained.cache import Cache
from mlcore.features.pretrained.embedding import cache_of, embedded, encoders_of
from mlcore.features.pretrained.encoders import new_encoder
from mlcore.learners.checkpoints import Checkpoints
from mlcore.learners.from_run import model_of
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.stages.runner import run_monitor
from mlcore.records.encoders import EMBEDDING, Embedded
from mlcore.records.training import Exported, Trained
from mlcore.serving.predictor import load_model
from tests.encoders import (
    AWKWARD_TEXTS,
    TOKENS,
    WIDTH,
    write_bert,
    write_resnet,
)
from tests.pipelines import LAST_DAY, days_ago, network_project, run_to, sales, write_day, write_project

TEXT = {"type": "text", "encoder": "bert"}
ROWS = 60
ALONE = """
import json, sys
for name in ("mlcore", "keras_hub", "tensorflow_text", "tokenizers"):
    sys.modules[name] = None
import numpy as np, tensorflow as tf
request = {name: tf.constant(values) for name, values in np.load("request.npz", allow_pickle=True).items()}
model = tf.saved_model.load("moved")
print(json.dumps(model.signatures["serving_default"](**request)["probability"].numpy().tolist()))
"""


def reviews(day):
    frame = sales(day, ROWS)
    words = np.where(frame.sold, "good", "awful")
    frame["review"] = [f"the film was {word} {day:%d}x{row}" for row, word in enumerate(words)]
    return frame.assign(title=words, day=str(day))


def photos(day):
    def png(red, shade):
        Image.new("RGB", (9, 7), (255 * red, shade, day.day)).save(content := io.BytesIO(), "PNG")
        return content.getvalue()

    frame = sales(day, 24)
    return pd.DataFrame({"photo": [png(red, row) for row, red in enumerate(frame.sold)], "sold": frame.sold})


def computed(run):
    outputs = run.workspace.outputs(EMBEDDING, Embedded)
    return sum(found.value.computed for key in outputs.folder.children() if (found := outputs.find(key)))


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    """A pair of texts beside a number, under `auto`, which refits."""
    folder = tmp_path_factory.mktemp("frozen")
    write_bert(folder / "bert")
    features = {"review": TEXT, "title": TEXT, "size": "number"}
    file = write_project(folder, reviews, features=features, train={"epochs": 10})
    return file, run_to(file, "publish", date=days_ago(1))


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A text and an image, each with its top layer trained."""
    folder = tmp_path_factory.mktemp("tuned")
    write_bert(folder / "bert")
    write_resnet(folder / "resnet")
    rows = pd.concat([photos(days_ago(count)) for count in range(2)], ignore_index=True)
    rows.assign(review=np.where(rows.sold, "good film", "bad")).to_parquet(folder / "rows.parquet")
    image = {"type": "image", "encoder": "resnet", "fine_tune": 1, "image_size": 8}
    settings = {"max_steps": 3, "batch_size": 8, "learning_rate": 0.01, "encoder_learning_rate": 1e-5}
    file = network_project(
        folder,
        days=0,
        features={"review": TEXT | {"fine_tune": 1}, "photo": image},
        data={"path": "rows.parquet"},
        split={"eval": 0.25, "test": 0.25},
        train=settings,
    )
    return file, run_to(file, "publish", skip_gate=True)


def test_a_blend_with_an_encoder_learns_and_is_refitted(frozen):
    result = frozen[1].result()
    assert (result.status, result.trained_through) == ("live", days_ago(1))
    assert result.metrics["auc"] > 0.95


def assert_stands_alone(file, run, rows, folder):
    """Moved, and loaded with TensorFlow alone, the export gives the numbers of `predict`."""
    shutil.copytree(run.result().model_path, folder / "moved")
    np.savez(folder / "request.npz", **{column: rows[column].to_numpy() for column in rows})
    done = subprocess.run([sys.executable, "-c", ALONE], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == pytest.approx(mlcore.predict(file, rows).probability.tolist(), abs=1e-5)


def test_the_export_needs_only_tensorflow(frozen, tmp_path):
    rows = pd.DataFrame({"review": AWKWARD_TEXTS, "title": AWKWARD_TEXTS[::-1], "size": np.float32(50)})
    assert_stands_alone(*frozen, rows, tmp_path)


@pytest.mark.integration
def test_a_fine_tuned_export_needs_only_tensorflow(tuned, tmp_path):
    rows = photos(LAST_DAY)[["photo"]][:3].assign(review=["", "good", "the film was bad"])
    assert_stands_alone(*tuned, rows, tmp_path)


def test_cached_vectors_give_the_served_numbers_and_wrong_ones_are_not_used(frozen):
    run = frozen[1]
    model = load_model(run.output("export", Exported).files / "model", cache_of(run))
    rows = pd.concat([reviews(days_ago(2)), reviews(days_ago(20))])[["review", "title", "size"]]
    table = pa.Table.from_pandas(rows, preserve_index=False)

    class Stale(Cache):
        def vectors(self, *arguments):
            return -super().vectors(*arguments)

    found = []
    for model._cache in (None, cache_of(run), Stale()):
        found.append(model.outputs(table))
    assert np.allclose(found[0], found[1], atol=1e-4)
    assert np.allclose(found[0], found[2], atol=1e-4)


def test_the_next_night_and_a_corrected_day_embed_only_their_new_texts(frozen):
    file, first = frozen
    before = computed(first)
    run_monitor(load_config(file), LAST_DAY)
    assert computed(first) == before + ROWS
    embedded(run_to(file, "validate"))
    assert computed(first) == before + ROWS

    rows = reviews(LAST_DAY)
    rows.loc[3, "review"] = "a corrected text"
    write_day(file.parent, LAST_DAY, rows)
    embedded(run_to(file, "validate"))
    assert computed(first) == before + ROWS + 1


@pytest.mark.integration
def test_fine_tuning_moves_the_top_layers_at_their_own_rate_and_stores_no_others(tuned):
    run = tuned[1]
    trained = run.output("train", Trained)
    checkpoint = trained.value.checkpoints[-1]
    network = model_of(run, trained, checkpoint).predictor
    stored = Checkpoints(run.workspace.checkpoints(trained.key)).load(checkpoint)

    assert len(network.tuned) == 2
    for spec in encoders_of(run.plan):
        fresh = new_encoder(run.workspace.home.url, spec)
        (layer,) = (each for each in network.tuned if type(each.encoder) is type(fresh))
        pairs = zip(fresh.tuned_layers[0].trainable_weights, layer.trainable_weights, strict=True)
        assert 1e-5 < max(np.abs(old.numpy() - new.numpy()).max() for old, new in pairs) < 4e-5
    shapes = {values.shape for values in stored.values()}
    assert not shapes & {(len(TOKENS), WIDTH), (7, 7, 3, 64), (3, 3, 256, 512)}
    assert "pixels" not in {spec.kind for spec in trained.value.design.tensors}


def test_retention_keeps_the_weights_of_a_kept_version_and_drops_old_vectors(frozen):
    file = frozen[0]
    later = dt.datetime.now(dt.UTC) + dt.timedelta(days=400)
    removed = {each.path.split("/")[1] for each in collect(load_config(file), dry_run=True, now=later).removals}
    assert "embedding" in removed
    assert "encoder" not in removed


@pytest.mark.engine
def test_the_example_learns_with_the_real_encoder(tmp_path):
    result = mlcore.run(write_example("intents_encoder", tmp_path))
    # Four of the 19 test messages are in Chinese, which this encoder has not learned.
    assert (result.status, result.metrics["accuracy"] > 0.7) == ("live", True)


@pytest.mark.engine
def test_two_workers_fine_tune_to_the_weights_of_one(tmp_path):
    write_bert(tmp_path / "bert")
    train = {"max_steps": 6, "batch_size": 15, "encoder_learning_rate": 0.01}
    features, model = {"review": TEXT | {"fine_tune": 2}}, {"dropout": 0}
    file = write_project(tmp_path, reviews, features=features, model=model, train=train)
    losses = [
        run_to(file, "train", f"train.workers={workers}", f"root=root{workers}")
        .output("train", Trained)
        .value.checkpoints[-1]
        .scores["loss"]
        for workers in (1, 2)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-2)
