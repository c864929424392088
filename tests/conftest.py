import functools
import gc
import os
import shutil
import sys

import pytest

from mlcore.environment import expect_small_operations
from tests.sharing import LoadedModels, analysed_once, built_once

# Before any cloud client is imported: none may go looking for credentials or a metadata server.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# Each core already has a test process, and these libraries' idle threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
# As the `mlcore` command does for a table.
expect_small_operations()


def pytest_collection_finish():
    """The libraries are imported by now. As in mlcore's own processes, the collector need not keep walking them."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def shared_analyses(tmp_path_factory):
    """Many tests differ in nothing that tf.Transform's analysis reads."""
    if "mlcore.pipeline.stages.runner" in sys.modules:  # Else the tests that were chosen need no tf.Transform.
        from mlcore.features.transform import analysis

        analysis.analyse = functools.partial(analysed_once, tmp_path_factory, analysis.analyse)


@pytest.fixture(scope="session")
def cached_project(tmp_path_factory):
    """Writes a default project with no version yet, whose nights LAST_DAY and then NEXT_DAY need no training."""
    import mlcore
    from tests.pipelines import LAST_DAY, NEXT_DAY, sales, write_day, write_project

    def write(folder, **settings):
        write_day(folder, NEXT_DAY, sales(NEXT_DAY))
        return write_project(folder, **settings)

    def train(folder):
        file = write(folder)
        for day in (LAST_DAY, NEXT_DAY):
            mlcore.run(file, day, skip_gate=True)

    def write_cached(folder, **settings):
        # Outputs are named by what they were made from, so they serve any project with the same rows and settings.
        shutil.copytree(trained / ".mlcore/shop/outputs", folder / ".mlcore/shop/outputs")
        return write(folder, **settings)

    trained = built_once(tmp_path_factory, "shop", train)
    return write_cached


@pytest.fixture(scope="module")
def models_loaded_once():
    """For a file that calls the same few models again and again. A load and its first call take a second or two."""
    from mlcore.libraries import tf

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tf.saved_model, "load", LoadedModels(tf.saved_model.load))
        yield
