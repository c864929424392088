"""What is dear to build or to load, and is therefore shared between tests."""

import fcntl
import hashlib
import os
import shutil
from collections import OrderedDict
from pathlib import Path

from mlcore.storage import locate


def built_once(tmp_path_factory, name, build):
    """The folder that `build` has filled. The first worker to ask builds it, and the others wait for that."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / f"shared-{name}"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.with_suffix(".built").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            folder.with_suffix(".built").touch()
    return folder


def analysed_once(tmp_path_factory, analyse, encoder, pieces, beam_args, graph):
    """Stands in for `analyse`, which takes seconds, and calls it once for the same encoder and rows."""
    is_under_test = os.environ["PYTEST_CURRENT_TEST"].startswith(("tests/features/transform/", "tests/data/columns/"))
    if is_under_test or beam_args or "://" in graph.url:
        return analyse(encoder, pieces, beam_args, graph)
    key = hashlib.sha256(repr(encoder).encode())
    for table in (piece.read() for piece in pieces):
        key.update(repr([table[each.name].to_pylist() for each in encoder.inputs]).encode())
    folder = built_once(
        tmp_path_factory, key.hexdigest(), lambda folder: analyse(encoder, pieces, [], locate(folder / "graph"))
    )
    return shutil.copytree(folder / "graph", graph.url)


class LoadedModels:
    """Stands in for `tf.saved_model.load`, and loads an export only if no recent one had the same bytes."""

    KEPT = 8

    def __init__(self, load):
        self._load, self._models = load, OrderedDict()

    def __call__(self, folder, *tags, **options):
        # A transform graph is saved again inside an export, and must then know where its own vocabularies lie.
        if tags or options or not Path(folder, "assets.extra").is_dir():
            return self._load(folder, *tags, **options)
        files = sorted(each for each in Path(folder).rglob("*") if each.is_file())
        key = tuple((each.relative_to(folder), hashlib.sha256(each.read_bytes()).digest()) for each in files)
        self._models[key] = model = self._models.pop(key, None) or self._load(folder)
        if len(self._models) > self.KEPT:
            self._models.popitem(last=False)
        return model
