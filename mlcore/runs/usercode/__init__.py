"""The user's own Python: copied into the plan, fingerprinted, and loaded wherever a stage or a Beam worker runs."""

import importlib
import importlib.util
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from mlcore.errors import ConfigError, MlcoreError, UserCodeError
from mlcore.records.base import Record
from mlcore.runs.usercode.sources import defined_names, files_of, with_neighbours
from mlcore.storage import locate
from mlcore.storage.fingerprints import fingerprint

FUNCTIONS = (
    "preprocessing_fn",
    "build_model",
    "metrics",
    "callbacks",
    "eval_callbacks",
    "is_better",
    "tuner_fn",
    "run_fn",
)
"""What mlcore looks for in `module_file`."""
WHAT_IS_COPIED = (
    "\nmlcore runs a copy of your file and of the Python modules beside it that its import statements name, and copies "
    "nothing else. Install any other module, and open a data file by an absolute path or URL that every worker reaches."
)

_FOLDER_PREFIX = "mlcore-code-"
_loaded: dict[str, ModuleType] = {}
_folders: list[tempfile.TemporaryDirectory[str]] = []


class UserCode(Record):
    reference: str
    """A file, or an import path."""
    sources: dict[str, str] = {}
    """For a file: its text and that of the modules beside it that it imports, by relative path."""

    @classmethod
    def capture(cls, reference: str) -> Self:
        if not reference.endswith(".py"):
            return cls(reference=reference)
        file = locate(reference)
        if not file.exists():
            raise ConfigError(f"The Python file {reference} does not exist. Correct its path in the pipeline file.")
        return cls(reference=reference, sources=with_neighbours(file.parent, file.name))

    def digest(self) -> str:
        entry, sources = self._sources()
        # The modules of one package have the same sources, and so have files that import each other.
        return fingerprint(sorted(sources.items()), entry)

    def names(self) -> set[str]:
        """What the module defines at its top level, found without running it."""
        entry, sources = self._sources()
        return defined_names(sources, entry)

    def confirmed_names(self) -> set[str]:
        """Like `names`, but runs the module, and refuses it if it has one of `FUNCTIONS` that the plan did not see."""
        names, module = self.names(), self.load()
        for name in FUNCTIONS:
            if name not in names and callable(getattr(module, name, None)):
                raise ConfigError(
                    f"{self.reference} has {name} only once it has run, so the plan was made without it. "
                    f"Define it with `def {name}`, or import it by name."
                )
        return names

    def mentions(self, text: str) -> bool:
        return any(text in source for source in self._sources()[1].values())

    def function(self, name: str) -> Callable[..., Any]:
        """The module's function of that name. What it raises becomes a UserCodeError."""
        found = getattr(self.load(), name, None)
        if not callable(found):
            raise ConfigError(f"{self.reference} has no function {name}. Define it, or correct the pipeline file.")

        def guarded(*args: Any, **kwargs: Any) -> Any:
            with blame(f"{name} in {self.reference}"):
                return found(*args, **kwargs)

        return guarded

    def load(self) -> ModuleType:
        digest = self.digest()
        if digest not in _loaded:
            with blame(self.reference):
                _loaded[digest] = self._import(digest) if self.sources else importlib.import_module(self.reference)
        return _loaded[digest]

    def _import(self, digest: str) -> ModuleType:
        _folders.append(tempfile.TemporaryDirectory(prefix=_FOLDER_PREFIX))
        folder = Path(_folders[-1].name)
        for relative, text in self.sources.items():
            (folder / relative).parent.mkdir(parents=True, exist_ok=True)
            (folder / relative).write_text(text, encoding="utf-8")
        # An earlier copy of a neighbouring module would shadow this one.
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in {path.partition("/")[0].removesuffix(".py") for path in self.sources} and (
                _FOLDER_PREFIX in repr(getattr(module, "__path__", module))
            ):
                del sys.modules[name]
        sys.path.insert(0, str(folder))
        spec = importlib.util.spec_from_file_location(f"mlcore_user_{digest}", folder / locate(self.reference).name)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def _sources(self) -> tuple[str, dict[str, str]]:
        if self.sources:
            return locate(self.reference).name, self.sources
        top, *inner = self.reference.split(".")
        spec = importlib.util.find_spec(top) if top.isidentifier() else None
        if spec and spec.submodule_search_locations:
            package = Path(next(iter(spec.submodule_search_locations)))
            sources = {f"{top}/{file.relative_to(package)}": file.read_text("utf-8") for file in package.rglob("*.py")}
            for entry in files_of(self.reference):
                if entry in sources:
                    return entry, sources
        elif spec and spec.origin and spec.origin.endswith(".py") and not inner:
            return top, {top: Path(spec.origin).read_text("utf-8")}
        raise ConfigError(f"The module {self.reference} is not installed. Install it, or name a file ending in .py.")


@contextmanager
def blame(what: str) -> Iterator[None]:
    """Report an exception in the block as the user's, with the frames that are theirs.

    `sys.exit` counts as one, since with status 0 it would end a run as if all were well.
    """
    try:
        yield
    except MlcoreError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if _FOLDER_PREFIX in frame.filename]
        trace = "".join(traceback.format_list(theirs or frames[2:]))
        message = f"{trace}{what} failed: {type(error).__name__}: {str(error).strip()}"
        for folder in _folders:
            message = message.replace(f"{folder.name}/", "")
        hint = WHAT_IS_COPIED if theirs and _misses_a_file(error) else ""
        raise UserCodeError(f"Traceback (most recent call last):\n{message}{hint}") from error


def _misses_a_file(error: BaseException) -> bool:
    # The last is TensorFlow's.
    return isinstance(error, ModuleNotFoundError | FileNotFoundError) or type(error).__name__ == "NotFoundError"
