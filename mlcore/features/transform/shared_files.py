"""Lets tf.Transform's steps run on machines that share nothing but the store.

Its steps hand each other graphs and vocabularies as files, through TensorFlow's own file systems, which lack S3 and
the store's credentials. So each step that touches a file is replaced by one that works on a local copy.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import Any
from unittest import mock

from mlcore.data.beam import Call, beam
from mlcore.environment import heavy_imports
from mlcore.storage import Location, locate

with heavy_imports():
    import tensorflow as tf
    from tensorflow_transform.beam import context, impl
    from tensorflow_transform.impl_helper import METADATA_DIR_NAME

_create_model, _infer_metadata = impl._create_v2_saved_model, impl._infer_metadata_from_saved_model


@contextmanager
def files_in(folder: Location) -> Iterator[None]:
    """An analysis that is built within the block keeps its files in `folder`, and takes `Call`s that give batches."""
    # A saved gradient is of no use to a transform graph, and tracing one takes longer than the rest.
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    with folder.staged() as local, context.Context(temp_dir=str(local), save_options=options):
        steps: dict[str, Any] = {
            "_create_v2_saved_model": partial(_write_model, str(local), folder.url),
            "_infer_metadata_from_saved_model": _read_metadata,
            "_RunMetaGraphDoFn": _ApplyModel,
        }
        writers: dict[str, Any] = {
            name: partial(_vocabulary_writer, getattr(beam.io, name), str(local), folder.url)
            for name in ("WriteToText", "WriteToTFRecord")
        }
        with (
            mock.patch.multiple(impl, **steps),
            mock.patch.multiple(beam.io, **writers),
            mock.patch.object(impl.telemetry, "TrackRecordBatchBytes", lambda *_: beam.FlatMap(lambda _: [])),
        ):
            yield


def write_graph(model: str, graph: str, asset_map: Mapping[str, str]) -> None:
    """Lay the last model out as `WriteTransformFn` does."""
    with locate(model).fetched() as source, locate(graph).staged() as target:
        without_metadata = shutil.ignore_patterns(METADATA_DIR_NAME)
        shutil.copytree(source, target / "transform_fn", ignore=without_metadata, dirs_exist_ok=True)
        shutil.copytree(source / METADATA_DIR_NAME, target / "transformed_metadata", dirs_exist_ok=True)
        if asset_map:
            (target / "transformed_metadata/asset_map").write_text(json.dumps(asset_map))


def _vocabulary_writer(writer: Any, local: str, folder: str, path: str, **options: Any) -> beam.PTransform:
    """The lines travel as one list, since a cluster's shuffle need not keep their order."""
    write = beam.Map(_write_lines, writer(path, **options)._sink, path.replace(local, folder, 1))
    return beam.BatchElements(2**31, 2**31) | beam.combiners.ToList() | write


def _write_lines(batches: list[list[bytes]], sink: Any, url: str) -> str:
    with locate(url).parent.staged() as folder, sink.open(str(folder / locate(url).name)) as file:
        for line in chain.from_iterable(batches):
            sink.write_record(file, line)
    return url


def _write_model(local: str, folder: str, results: Mapping[str, tf.Tensor] | None, _: str, *settings: Any) -> str:
    """`results` are those of the analysers so far. A vocabulary's is its path as the driver named it."""
    with ExitStack() as stack:
        fetched = dict(results or {})
        for name, result in fetched.items():
            if isinstance(path := result.numpy(), bytes) and path.startswith(os.fsencode(local)):
                vocabulary = locate(os.fsdecode(path).replace(local, folder, 1))
                fetched[name] = tf.constant(str(stack.enter_context(vocabulary.fetched())))
        work = stack.enter_context(tempfile.TemporaryDirectory(prefix="mlcore-"))
        model = locate(_create_model(results and fetched, work, *settings))
        (stored := locate(folder) / model.name).copy_whole(model, "saved_model.pb")
    return stored.url


def _read_metadata(model: str, *settings: Any) -> Any:
    with locate(model).fetched() as path:
        return _infer_metadata(str(path), *settings)


class _ApplyModel(impl._RunMetaGraphDoFn):  # type: ignore[misc]
    """It reads the rows itself. A runner would hold all that earlier steps gave it until the model is ready."""

    def process(self, call: Call, saved_model_dir: str) -> Iterator[Any]:
        for batch in call():
            yield from super().process(batch, saved_model_dir)

    def _make_graph_state(self, saved_model_dir: str) -> Any:
        files = ExitStack()
        state = super()._make_graph_state(str(files.enter_context(locate(saved_model_dir).fetched())))
        # A graph may read its vocabularies at any time, so the copy lasts as long as it does.
        state.saved_model_dir, state.files = saved_model_dir, files
        return state
