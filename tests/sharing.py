"""Folders that are dear to build, and that the workers of one test session therefore share."""

import fcntl
import os
import shutil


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
