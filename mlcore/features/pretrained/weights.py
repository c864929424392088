"""Copies an encoder's files into the store, once, and reads them from there by their digest."""

import hashlib
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

from mlcore.config import Pipeline
from mlcore.config.features import Feature, is_hub_name
from mlcore.errors import ConfigError, FormatError, MlcoreError
from mlcore.features.pretrained.supported import (
    DENSE_WEIGHTS,
    INSTALL,
    MODEL_CARD,
    SMALL_FILES,
    WEIGHTS,
    TextModel,
    Unsupported,
    implied_prompt,
    parse_model,
)
from mlcore.records.encoders import ENCODER, EncoderPin, StoredEncoder
from mlcore.storage import Location, locate
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.outputs import Output
from mlcore.storage.workspace import Workspace

log = logging.getLogger(__name__)
_WEIGHT_FILES = [WEIGHTS, DENSE_WEIGHTS]
_FILES = [*SMALL_FILES, *_WEIGHT_FILES]


def pin_encoders(config: Pipeline) -> dict[str, str]:
    """For each feature with an encoder, the digest of its files, which the store then holds."""
    workspace, pinned = Workspace.of(config), {}
    for name, feature in config.features.items():
        if feature.encoder:
            try:
                stored = _pinned(workspace, feature.encoder, feature.type)
                _check(_read(stored.files, SMALL_FILES), feature)
            except Unsupported as error:
                raise ConfigError(f"features.{name}.encoder: {feature.encoder} {error}") from None
            pinned[name] = stored.key
    return pinned


def stored_files(workspace: Workspace, weights: str) -> tuple[str, dict[str, bytes]]:
    """The encoder's name, and its files as they were pinned."""
    outputs = workspace.outputs(ENCODER, StoredEncoder)
    stored = outputs.find(weights)
    if stored is None:
        raise FormatError(f"The encoder {outputs.folder / weights} is gone. Start a new run, which stores it again.")
    files = _read(stored.files, stored.value.files)
    if fingerprint(_digests(files)) != weights:
        raise FormatError(f"The encoder in {stored.files.parent} is damaged. Remove that folder, and start a new run.")
    return stored.value.name, files


def _pinned(workspace: Workspace, name: str, column_type: str) -> Output[StoredEncoder]:
    """A name on the hub keeps the commit that it had at first. A folder is read again when one of its files changes."""
    entries = [] if is_hub_name(name) else [(locate(name) / file).stat() for file in _FILES]
    file = workspace.encoders / f"{fingerprint(name, [each and each.stamp for each in entries])}.json"
    outputs, pin = workspace.outputs(ENCODER, StoredEncoder), EncoderPin.read_if_present(file)
    if pin and pin.sought == _FILES and (stored := outputs.find(pin.weights)):
        return stored
    commit = pin.commit if pin else None
    folder, commit = _downloaded(name, commit, column_type) if is_hub_name(name) else (locate(name), None)
    files = _read(folder, _FILES)
    model = parse_model(files, column_type)
    has_dense = isinstance(model, TextModel) and model.sentences.dense_activation
    if absent := [each for each in (_WEIGHT_FILES if has_dense else [WEIGHTS]) if each not in files]:
        raise Unsupported(f"has no {absent[0]}. mlcore reads no other format, since loading a pickle can run code.")
    files |= implied_prompt(name, files, _read(folder, [MODEL_CARD]).get(MODEL_CARD, b""))
    digests = _digests(files)

    def store(target: Location) -> StoredEncoder:
        for each, content in files.items():
            (target / each).write_bytes(content)
        return StoredEncoder(name=name, files=digests)

    stored = outputs.obtain(fingerprint(digests), store)
    EncoderPin(name=name, commit=commit, weights=stored.key, sought=_FILES).write(file)
    return stored


def _downloaded(name: str, commit: str | None, column_type: str) -> tuple[Location, str]:
    """The folder in the hub client's cache, and its commit. The weights are fetched only if they can be used."""
    try:
        from huggingface_hub import errors, snapshot_download
        from huggingface_hub.utils import disable_progress_bars
    except ImportError:
        raise Unsupported(f"needs the client of Hugging Face. {INSTALL}") from None
    repository, _, revision = name.partition("@")
    log.info("plan: fetching %s from Hugging Face", name)
    disable_progress_bars()
    try:
        small = snapshot_download(repository, revision=commit or revision or None, allow_patterns=list(SMALL_FILES))
        parse_model(_read(locate(small), SMALL_FILES), column_type)
        commit = Path(small).name
        whole = snapshot_download(repository, revision=commit, allow_patterns=[*_WEIGHT_FILES, MODEL_CARD])
        return locate(whole), commit
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        raise Unsupported(
            "is neither a folder nor a model on Hugging Face. Correct it, or set HF_TOKEN if the model is private."
        ) from None
    except OSError as error:
        raise MlcoreError(
            f"The encoder {name} is no folder, and could not be fetched from Hugging Face. Check the name and the "
            f"connection, or download it elsewhere and name its folder. {str(error).splitlines()[0]}"
        ) from None


def _check(files: Mapping[str, bytes], feature: Feature) -> None:
    model = parse_model(files, feature.type)
    if (feature.fine_tune or 0) > model.layers:
        raise Unsupported(f"has {model.layers} layers, and fine_tune is {feature.fine_tune}. Lower it.")
    if isinstance(model, TextModel) and (feature.max_tokens or 3) < 3:
        raise Unsupported("needs two tokens to mark a text's start and end. Raise max_tokens.")


def _read(folder: Location, names: Iterable[str]) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}


def _digests(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(files[name]).hexdigest() for name in sorted(files)}
