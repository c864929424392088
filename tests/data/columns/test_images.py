import base64
import io
import json
import shutil
import struct
import zlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps

import mlcore
from mlcore.cli.drafting.layout import find_layout
from mlcore.cli.drafting.sample import guess_columns
from mlcore.config import load_config
from mlcore.data.columns.declared import BUCKET
from mlcore.data.columns.image.decoding import compiled_thumbnail, tf
from mlcore.errors import DataError
from mlcore.records.evaluation import Evaluation
from mlcore.records.validation import Validated
from mlcore.registry.lineage import find_stale
from mlcore.runs.run import latest_run
from mlcore.serving.batch import predict_file
from tests.data.columns.cells import read_column
from tests.pipelines import LAST_DAY, days_ago, run_to, write_project

PHOTO = {"type": "image", "image_size": 16}


def thumbnail(content):
    return compiled_thumbnail()(content)


def saved(image, form="PNG", **options):
    image.save(content := io.BytesIO(), form, **options)
    return content.getvalue()


def gradient(width=40, height=24):
    across, down = np.meshgrid(np.linspace(0, 255, width), np.linspace(0, 255, height))
    return Image.fromarray(np.stack([across, down, across * down / 255], axis=2).astype(np.uint8))


def turned(orientation, endian="<"):
    exif = Image.Exif()
    exif.endian, exif[0x010F], exif[0x0112] = endian, "A maker", orientation
    return exif.tobytes()


def as_viewed(content):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    if image.mode == "I;16":
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return np.asarray(shown.resize([min(side, 256) for side in shown.size], Image.BILINEAR), float)


FORMS = {
    **{f"png {mode}": saved(gradient().convert(mode)) for mode in ("1", "L", "P", "RGB")},
    **{f"jpeg {mode}": saved(gradient().convert(mode), "JPEG") for mode in ("L", "RGB", "CMYK")},
    **{f"exif {number}": saved(gradient(), "JPEG", exif=turned(number, "<>"[number % 2])) for number in range(1, 9)},
    "png exif": saved(gradient(), exif=turned(6)),
    "few colours": saved(gradient().quantize(4)),
    "palette with a clear colour": saved(gradient().quantize(4), transparency=1),
    "rgba": saved(Image.merge("RGBA", [*gradient().split(), gradient().split()[0]])),
    "grey with alpha": saved(Image.merge("LA", gradient().split()[:2])),
    "16 bits": saved(Image.fromarray(np.asarray(gradient().convert("L"), np.uint16) * 257)),
    "progressive": saved(gradient(), "JPEG", progressive=True),
    "large and turned": saved(gradient(1200, 600), "JPEG", exif=turned(8)),
    "long": saved(gradient(600, 3)),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_is_decoded_as_a_viewer_shows_it(form):
    pixels = thumbnail(FORMS[form])[0].numpy()

    assert np.abs(pixels - as_viewed(FORMS[form])).mean() < 1
    assert np.array_equal(thumbnail(saved(Image.fromarray(pixels)))[0], pixels)


def test_paths_bytes_and_base64_give_the_same_value(tmp_path):
    content = FORMS["exif 6"]
    (tmp_path / "rows").mkdir()
    (tmp_path / "a é.jpg").write_bytes(content)
    encoded = base64.b64encode(content).decode()
    texts = ["../a é.jpg", "..\\a é.jpg", f"file://{tmp_path}/a é.jpg", encoded, f"data:image/jpeg;base64,{encoded}"]
    pd.DataFrame({"cell": [*texts, "NA"]}).to_csv(tmp_path / "rows/a.csv", index=False)
    pq.write_table(pa.table({"cell": [content, b""]}), tmp_path / "rows/b.parquet")
    pq.write_table(pa.table({"cell": [{"bytes": content, "path": "gone.jpg"}, None]}), tmp_path / "rows/c.parquet")

    for file in (tmp_path / "rows").iterdir():
        (batch,) = read_column(file, "image")
        *values, blank = batch.table["cell"].to_pylist()
        assert blank is None and not batch.unusable and len(set(values)) == 1
        assert np.array_equal(Image.open(io.BytesIO(values[0])), thumbnail(content)[0])


def test_what_is_no_usable_image_is_told_apart(tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 100_000, 100_000, 8, 2, 0, 0, 0)
    huge = FORMS["png RGB"][:12] + header + struct.pack(">I", zlib.crc32(header)) + FORMS["png RGB"][33:]
    cells = [
        huge,
        FORMS["large and turned"][:3000],
        FORMS["long"][:60],
        saved(gradient(), "GIF"),
        b"gone.png",
        b"x" * 5000,
    ]
    pq.write_table(pa.table({"cell": cells}), tmp_path / "a.parquet")

    (batch,) = read_column(tmp_path / "a.parquet", "image")

    assert batch.table["cell"].null_count == len(cells)
    assert [each.reason for each in batch.unusable["cell"]] == [
        "is over the limit of 64,000,000 pixels",
        *["is not a whole JPEG or PNG"] * 3,
        *["is not found"] * 2,
    ]


def test_images_as_bytes_are_spread_over_the_splits_and_read_a_few_at_a_time(tmp_path):
    photos = [saved(Image.new("RGB", (2, 2), (number % 256, number // 256, 0))) for number in range(300)]
    pq.write_table(pa.table({"cell": photos, "label": [1] * 300}), tmp_path / "a.parquet")

    batches = read_column(tmp_path / "a.parquet", "image", by_hash=True)

    assert [batch.table.num_rows for batch in batches] == [256, 44]
    assert len(batches[0].table[BUCKET].unique()) == 256
    assert guess_columns(find_layout(str(tmp_path / "a.parquet")), "label")[1].type == "image"


def write_stripes(folder, day, side=20, light=1.0, rows=60):
    """Only the picture tells the label: whether its stripes run down."""
    random = np.random.default_rng(day.toordinal())
    (folder / f"data/{day}/photos").mkdir(parents=True, exist_ok=True)
    labels = random.integers(2, size=rows)
    for row, label in enumerate(labels):
        stripes = (
            128 + 80 * np.sin(np.linspace(0, 15, side) + random.uniform(0, 6)) + random.normal(0, 20, (side, side))
        )
        image = Image.fromarray((light * (stripes if label else stripes.T)).clip(0, 255).astype(np.uint8))
        (folder / f"data/{day}/photos/{row}.jpg").write_bytes(saved(image, "JPEG"))
    return pd.DataFrame(
        {"photo": [f"photos/{row}.jpg" for row in range(rows)], "size": random.random(rows), "sold": labels}
    )


def test_the_default_model_learns_from_images_serves_them_and_notices_a_correction(tmp_path):
    settings = {"features": {"photo": PHOTO, "size": "number"}, "train": {"epochs": 8}}
    file = write_project(tmp_path, lambda day: write_stripes(tmp_path, day), days=5, **settings)
    (tmp_path / f"data/{LAST_DAY}/photos/0.jpg").write_bytes(b"<html>")
    (tmp_path / f"data/{LAST_DAY}/photos/1.jpg").unlink()

    result = mlcore.run(file, LAST_DAY)

    assert result.status == "live" and result.metrics["auc"] > 0.95
    assert "1 is not a whole JPEG or PNG, 1 is not found" in (tmp_path / result.report_path).read_text()

    for number, content in enumerate(FORMS.values()):
        (tmp_path / f"{number}.img").write_bytes(content)
    pd.DataFrame({"photo": [*(f"{n}.img" for n in range(len(FORMS))), ""], "size": 0.5}).to_csv(tmp_path / "new.csv")
    predict_file(load_config(file), str(tmp_path / "new.csv"), str(tmp_path / "out.parquet"))
    serve = tf.saved_model.load(shutil.copytree(result.model_path, tmp_path / "moved")).signatures["serving_default"]
    served = serve(photo=tf.constant([*FORMS.values(), b""]), size=tf.fill([len(FORMS) + 1], 0.5))
    assert np.array_equal(served["probability"], pd.read_parquet(tmp_path / "out.parquet").probability)
    with pytest.raises(tf.errors.InvalidArgumentError, match="JPEG or PNG"):
        serve(photo=tf.constant([b"0.img"]), size=tf.zeros(1))
    with pytest.raises(DataError, match=r"line 2: .*0\.jpg, which is not a whole JPEG or PNG"):
        predict_file(load_config(file), str(tmp_path / f"data/{LAST_DAY}/sales.csv"), str(tmp_path / "out.csv"))

    config = load_config(file)
    first = latest_run(config)
    (instance,) = json.loads(first.output("evaluate", Evaluation).value.request)["instances"]
    assert serve(photo=tf.constant([base64.b64decode(instance["photo"]["b64"])]), size=tf.zeros(1))[
        "prediction"
    ].shape == [1]

    corrected = tmp_path / f"data/{days_ago(2)}/photos/3.jpg"
    corrected.write_bytes(corrected.read_bytes())
    assert not find_stale(config).stale
    corrected.write_bytes(FORMS["jpeg L"])
    assert [each.changed for each in find_stale(config).stale] == [[days_ago(2)]]
    keys = [
        {each.key for each in run.output("validate", Validated).value.partitions}
        for run in (first, run_to(file, "validate"))
    ]
    assert len(keys[1] - keys[0]) == 1


def test_validation_stops_darker_smaller_and_lost_images(tmp_path):
    file = write_project(tmp_path, lambda day: write_stripes(tmp_path, day), days=8, features={"photo": PHOTO})

    for change, message in [
        ({"light": 0.4}, "The brightness of 'photo'"),
        ({"side": 12}, "The size in pixels of 'photo'"),
    ]:
        write_stripes(tmp_path, LAST_DAY, **change)
        with pytest.raises(DataError, match=message):
            run_to(file, "validate")
    shutil.move(tmp_path / f"data/{LAST_DAY}/photos", tmp_path / "photos")
    with pytest.raises(DataError, match=r"60 are not found.*set the feature's `folder`"):
        run_to(file, "validate", "data.window_days=1")
    photo = guess_columns(find_layout(str(tmp_path / f"data/{LAST_DAY}/sales.csv")), "sold")[1]
    assert (photo.type, photo.options) == ("image", {"folder": str(tmp_path)})
