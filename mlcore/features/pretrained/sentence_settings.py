"""What sentence-transformers puts around a text encoder: a prompt before it, and pooling and a dense layer after it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mlcore.errors import ConfigError

_MODULES, _PROMPTS = "modules.json", "config_sentence_transformers.json"
_TRANSFORMER, _POOLING, _DENSE = "sentence_bert_config.json", "1_Pooling/config.json", "2_Dense/config.json"
SENTENCE_FILES = (_MODULES, _PROMPTS, _TRANSFORMER, _POOLING, _DENSE)
DENSE_WEIGHTS = "2_Dense/model.safetensors"
MODEL_CARD = "README.md"

_FOLDERS = [("Transformer", ""), ("Pooling", "1_Pooling"), ("Dense", "2_Dense")]
# Older files have a flag for each mode. Several modes are joined in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_POOLING_MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens")
_ACTIVATIONS = {"Tanh": "tanh", "Identity": "linear", "ReLU": "relu", "GELU": "gelu"}
_E5_NAME, _E5_PROMPT = re.compile(r"(?<![a-z0-9])e5-(small|base|large)", re.IGNORECASE), "query: "
_CURE = "Use another, such as sentence-transformers/all-MiniLM-L6-v2."


class Unsupported(ConfigError):
    """Its text goes on from the encoder's name."""


@dataclass(frozen=True)
class SentenceSettings:
    prompt: str
    """Goes before every text."""
    lowercase: bool
    """Whether texts are put in lower case, whatever the tokenizer does."""
    pooling: list[str]
    dense_activation: str | None
    """Keras's name for it, if a dense layer follows the pooling."""


def sentence_settings(files: Mapping[str, bytes]) -> SentenceSettings:
    """A plain `transformers` model has none of these files, and gets mean pooling."""
    pooling, prompt = json_in(files, _POOLING), _prompt(files)
    modes = pooling.get("pooling_mode") or [mode for flag, mode in _POOLING_FLAGS.items() if pooling.get(flag)]
    modes = [modes] if isinstance(modes, str) else modes or ["mean"]
    if unknown := [mode for mode in modes if mode not in _POOLING_MODES]:
        raise Unsupported(f"pools its tokens by {unknown[0]}, which is not supported. {_CURE}")
    if prompt and not pooling.get("include_prompt", True):
        raise Unsupported(f"leaves its prompt out of the pooling, which is not supported. {_CURE}")
    activation = _dense_activation(json_in(files, _DENSE)) if "Dense" in _modules(files) else None
    return SentenceSettings(prompt, bool(json_in(files, _TRANSFORMER).get("do_lower_case")), modes, activation)


def implied_prompt(name: str, files: Mapping[str, bytes], card: bytes) -> dict[str, bytes]:
    """A settings file to keep with an E5 model, which needs a prompt that only its model card mentions."""
    names = f"{name.rpartition('/')[2]} {json_in(files, 'config.json').get('_name_or_path')}"
    is_e5 = _E5_NAME.search(names) or f'should start with "{_E5_PROMPT}"'.encode() in card
    if not is_e5 or _prompt(files):
        return {}
    return {_PROMPTS: json.dumps({"prompts": {"query": _E5_PROMPT}, "default_prompt_name": "query"}).encode()}


def json_in(files: Mapping[str, bytes], name: str) -> Any:
    return json.loads(files.get(name, b"{}"))


def _prompt(files: Mapping[str, bytes]) -> str:
    settings = json_in(files, _PROMPTS)
    prompts = settings.get("prompts") or {}
    if default := settings.get("default_prompt_name"):
        return str(prompts[default])
    # A model that gives its documents a prompt, too, has never seen a text without one.
    always_prompted = prompts.get("document") or prompts.get("passage")
    return prompts.get("classification") or (always_prompted and prompts.get("query")) or ""


def _modules(files: Mapping[str, bytes]) -> list[str]:
    """Without a final Normalize, since every vector is given the length 1."""
    found = [(each["type"].rpartition(".")[2], each["path"]) for each in json_in(files, _MODULES)]
    if found and found[-1][0] == "Normalize":
        found.pop()
    if found not in ([], _FOLDERS[:2], _FOLDERS):
        listed = ", ".join(path or kind for kind, path in found)
        raise Unsupported(f"has the modules {listed}, and only pooling and one dense layer are supported. {_CURE}")
    if absent := [path for _, path in found if path and f"{path}/config.json" not in files]:
        raise Unsupported(f"lacks {absent[0]}/config.json. Copy the model with its subfolders.")
    return [kind for kind, _ in found]


def _dense_activation(dense: Mapping[str, Any]) -> str:
    activation = dense.get("activation_function", "Tanh").rpartition(".")[2]
    acts_on = {dense.get(key) or "sentence_embedding" for key in ("module_input_name", "module_output_name")}
    if activation not in _ACTIVATIONS or dense.get("use_residual") or acts_on != {"sentence_embedding"}:
        raise Unsupported(f"has a kind of dense layer that is not supported ({json.dumps(dense)}). {_CURE}")
    return _ACTIVATIONS[activation]
