import functools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from mlcore.cli.app import app
from mlcore.config import load_config
from mlcore.data.readers import rows as limits
from mlcore.errors import ConfigError, DataError
from mlcore.records.training import Trained
from mlcore.serving import predictor
from mlcore.serving.batch import predict_file
from mlcore.storage import locate
from tests.data.readers import forms
from tests.data.readers.reading import saved
from tests.pipelines import LAST_DAY, run_to, sales
from tests.stores import bucket, emulator  # noqa: F401

ROWS = sales(LAST_DAY, rows=50)


@pytest.fixture(scope="module")
def project(cached_project, tmp_path_factory):
    file = cached_project(tmp_path_factory.mktemp("shop"))
    run = run_to(file, "publish")
    with pytest.MonkeyPatch.context() as patch:
        # Loading the model takes far longer than any of these predictions.
        patch.setattr(predictor, "load_model", functools.cache(predictor.load_model))
        yield file, run
        predictor.load_model.cache_clear()


@pytest.fixture
def predict(project, tmp_path):
    def call(content, input="in.csv", output="out.csv", overrides=(), **options):
        options |= {"input": saved(tmp_path, content, input), "output": tmp_path / output}
        arguments = [
            *(f"--{name}={value}" for name, value in options.items()),
            *(f"--set={each}" for each in overrides),
        ]
        CliRunner().invoke(app, ["predict", str(project[0]), *arguments], catch_exceptions=False)
        return tmp_path / output

    return call


def test_the_command_adds_the_live_models_numbers_to_each_row(project, tmp_path):
    file, run = project
    source, output = saved(tmp_path, ROWS.to_csv(index=False)), tmp_path / "out.csv"
    done = CliRunner().invoke(app, ["predict", str(file), f"--input={source}", f"--output={output}", "--json"])
    assert {"rows": 50, "version": run.result().version}.items() <= json.loads(done.stdout).items()
    scored = pd.read_csv(output)
    pd.testing.assert_frame_equal(scored.iloc[:, :-2], ROWS)
    served = predictor.load_model(locate(run.result().model_path)).predict(pa.Table.from_pandas(ROWS))
    assert scored["probability"].tolist() == pytest.approx(served["probability"].tolist(), rel=1e-6)
    assert scored["prediction"].tolist() == (served["probability"] >= 0.5).astype(int).tolist()


def test_cells_stay_as_written_and_mean_what_they_mean_in_training(predict):
    clean = predict("size,colour\n61.5,red\n,blue\n").read_text().splitlines()
    odd = predict('Title\r\nID;Colour;SIZE;prediction\r\n007; red;61,50;"a;b"\r\n;;;\r\n8;blue;NA;\r\n', "odd.csv")
    assert odd.read_text().splitlines() == [
        "ID,Colour,SIZE,input_prediction,prediction,probability",
        clean[1].replace("61.5,red", '007, red,"61,50",a;b'),
        clean[2].replace(",blue", "8,blue,NA,"),
    ]


def test_typed_files_keep_their_types(predict):
    table = pa.Table.from_pandas(ROWS).append_column("tags", pa.array([["a"]] * 50))
    scored = pq.read_table(predict(forms.parquet(table), "in.parquet", "out.parquet"))
    assert scored.select(table.column_names).to_pylist() == table.to_pylist()
    assert scored["prediction"].type == table["sold"].type


def test_json_fields_that_appear_late_or_change_type_are_kept(predict, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 16)
    rows = [{"size": 1, "id": 5}, {"size": 2.5, "colour": "red", "id": "x"}]
    lines = predict(forms.json_lines(rows), "in.jsonl", "out.jsonl").read_text().splitlines()
    kept = [{name: json.loads(line)[name] for name in ("size", "id", "colour")} for line in lines]
    assert kept == [{"size": 1, "id": "5", "colour": None}, rows[1]]


@pytest.mark.parametrize(("count", "piece_bytes"), [(3, 1 << 20), (2, 300), (7, 500)])
def test_shards_joined_equal_the_unsharded_file(predict, monkeypatch, count, piece_bytes):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 200)
    monkeypatch.setattr(limits, "PIECE_BYTES", piece_bytes)
    content = ROWS.to_csv(index=False)
    header, *whole = predict(content).read_text().splitlines()
    shards = [predict(content, shard=f"{index}/{count}").read_text().splitlines() for index in range(count)]
    assert [line for shard in shards for line in shard[1:]] == whole
    assert all(shard[0] == header and len(shard) > 1 for shard in shards)


def test_beam_writes_the_same_file(predict, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 200)
    monkeypatch.setattr(limits, "PIECE_BYTES", 400)
    content = ROWS.to_csv(index=False)
    on_beam = predict(content, output="beam.csv", overrides=["beam.args=[--direct_num_workers=1]"])
    assert on_beam.read_text() == predict(content).read_text()


def test_input_and_output_may_be_in_a_bucket(project, predict, bucket):  # noqa: F811
    content = ROWS.to_csv(index=False)
    (bucket / "in/a.csv").write_bytes(content.encode())
    predict_file(load_config(project[0]), (bucket / "in").url, (bucket / "out.csv").url)
    assert (bucket / "out.csv").read_bytes() == predict(content).read_bytes()


def test_the_model_says_which_columns_are_read_not_todays_pipeline_file(predict):
    output = predict("size,colour\n", overrides=["features.weather=category", "features.size=text"])
    assert output.read_text() == "size,colour,prediction,probability\n"
    with pytest.raises(DataError, match="lacks 'colour', which the model needs"):
        predict("size\n1\n")


def test_a_bad_row_leaves_no_output_unless_it_may_be_set_aside(predict, tmp_path):
    content = "size,colour\n1,red\nbig,red\n2,red\n"
    with pytest.raises(DataError, match="line 3: column 'size' holds 'big'"):
        predict(content)
    assert [file.name for file in tmp_path.iterdir()] == ["in.csv"]
    assert pd.read_csv(predict(content, overrides=["data.max_bad_rows=1"]))["size"].tolist() == [1, 2]
    assert json.loads((tmp_path / "out.csv.bad_rows.jsonl").read_text())["text"] == "big,red"
    with pytest.raises(DataError, match="more such rows"):
        predict(content + "huge,red\n", overrides=["data.max_bad_rows=1"])


def test_a_checkpoint_can_be_used_in_place_of_a_version(project, predict):
    _, run = project
    content = ROWS.to_csv(index=False)
    live = predict(content, version=run.result().version).read_text()
    steps = [checkpoint.step for checkpoint in run.output("train", Trained).value.checkpoints]
    assert predict(content, checkpoint=steps[0]).read_text() != live


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"version": 5}, "no version 5 .* the newest are 20240306001"),
        ({"version": 5, "checkpoint": 5}, "not both"),
        ({"overrides": ["name=other"]}, "no live model"),
        ({"shard": "3/3"}, "counted from 0"),
        ({"output": "in.csv"}, "also an input"),
    ],
)
def test_a_wrong_request_is_explained(predict, options, message):
    with pytest.raises(ConfigError, match=message):
        predict("size,colour\n1,red\n", **options)


def test_threads_share_a_predictor_whose_files_are_gone(project, tmp_path):
    folder = shutil.copytree(project[1].result().model_path, tmp_path / "model")
    model, table = predictor.load_model(locate(folder)), pa.Table.from_pandas(ROWS.assign(size=ROWS["size"][::2]))
    shutil.rmtree(folder)
    with ThreadPoolExecutor(8) as pool:
        singly = list(pool.map(model.outputs, (table[row : row + 1] for row in range(len(table)))))
    # So many rows with a blank take several calls.
    together = model.outputs(pa.concat_tables([table] * 30))
    np.testing.assert_allclose(np.concatenate(singly * 30), together, atol=1e-6)
    assert model.outputs(table[:0]).shape == (0, 2)
    with pytest.raises(DataError, match="lack 'colour'"):
        model.predict(table.drop(["colour"]))
