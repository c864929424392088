"""Reads an encoder's settings, without TensorFlow, and refuses what mlcore cannot run exactly."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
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
WEIGHTS = "model.safetensors"
SMALL_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "vocab.txt", *SENTENCE_FILES)
INSTALL = 'In mlcore\'s folder, run: pip install ".[pretrained]"'
# For each family, the keys of config.json that build its network. The first counts its layers.
_TEXT_MODELS = {
    "bert": ("num_hidden_layers", "num_attention_heads", "hidden_size", "intermediate_size"),
    "distilbert": ("n_layers", "n_heads", "dim", "hidden_dim", "dropout"),
}
_RESNET_BLOCKS = {"resnet18": 8, "resnet26": 8, "resnet34": 16, "resnet50": 16, "resnet101": 33, "resnet152": 50}
_TOKENIZERS = ("BertTokenizer", "DistilBertTokenizer")
_SPECIAL_TOKENS = {"unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
_MOST_ADDED_TOKENS = 32


class Unsupported(ConfigError):
    """Its text goes on from the encoder's name."""


@dataclass(frozen=True)
class SentenceSettings:
    """What sentence-transformers puts around a text encoder: a prompt, then pooling and a dense layer."""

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


@dataclass(frozen=True)
class Vocabulary:
    """The settings of a WordPiece tokenizer."""

    ids: dict[str, int]
    verbatim: list[str]
    """Tokens such as [SEP], which are found in a text before it is normalised."""
    lowercase: bool
    strip_accents: bool | None
    splits_chinese: bool
    longest_word: int = 100


@dataclass(frozen=True)
class TextModel:
    config: dict[str, Any]
    layers: int
    vocabulary: Vocabulary
    sentences: SentenceSettings


@dataclass(frozen=True)
class ImageModel:
    config: dict[str, Any]
    layers: int
    """Residual blocks."""
    size: int
    mean: list[float]
    std: list[float]


def parse_model(files: Mapping[str, bytes], column_type: str) -> TextModel | ImageModel:
    if "config.json" not in files:
        raise Unsupported("has no config.json. Name a Hugging Face model, or a folder that `save_pretrained` wrote.")
    try:
        return text_model(files) if column_type == "text" else image_model(files)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Unsupported(f"has settings that cannot be read ({error!r}). Download it again.") from None


def text_model(files: Mapping[str, bytes]) -> TextModel:
    config = json_in(files, "config.json")
    family, cure = _family(config), "Use a BERT, DistilBERT or MiniLM, such as sentence-transformers/all-MiniLM-L6-v2."
    if family not in _TEXT_MODELS:
        raise Unsupported(f"is a {family} model, which is not supported for text. {cure}")
    if "auto_map" in config:
        raise Unsupported(f"needs code of its own, which mlcore never runs. {cure}")
    for key, usual in (("position_embedding_type", "absolute"), ("hidden_act", "gelu"), ("activation", "gelu")):
        if config.get(key, usual).removesuffix("_new") != usual:
            raise Unsupported(f"has the {key} {config[key]}, which is not supported. {cure}")
    keys = (*_TEXT_MODELS[family], "vocab_size", "max_position_embeddings", "model_type")
    sentences, vocabulary = sentence_settings(files), _vocabulary(files)
    if sentences.lowercase and not vocabulary.lowercase:
        vocabulary = replace(vocabulary, lowercase=True, strip_accents=bool(vocabulary.strip_accents))
    if max(vocabulary.ids.values()) >= config["vocab_size"]:
        raise Unsupported("has more tokens in its tokenizer than in its network. Save the two together.")
    kept = {key: config[key] for key in keys}
    return TextModel(kept, config[keys[0]], vocabulary, sentences)


def image_model(files: Mapping[str, bytes]) -> ImageModel:
    config = json_in(files, "config.json")
    if (family := _family(config)) not in _RESNET_BLOCKS:
        raise Unsupported(
            f"is a {family} model, which is not supported for images. Use one of timm's {', '.join(_RESNET_BLOCKS)}, "
            "such as timm/resnet18.a1_in1k."
        )
    given = config["pretrained_cfg"]
    return ImageModel(
        {"architecture": family}, _RESNET_BLOCKS[family], given["input_size"][-1], given["mean"], given["std"]
    )


def _family(config: Mapping[str, Any]) -> str:
    return str(config.get("model_type") or config.get("architecture") or "nameless")


def _vocabulary(files: Mapping[str, bytes]) -> Vocabulary:
    """As in `transformers`, tokenizer_config.json overrides tokenizer.json, and vocab.txt stands in for that."""
    settings, saved = json_in(files, "tokenizer_config.json"), json_in(files, "tokenizer.json")
    if saved:
        model, normalizer, added = saved["model"], saved["normalizer"] or {}, saved["added_tokens"]
        kind = model.get("type", "WordPiece" if model.get("continuing_subword_prefix") == "##" else "BPE or Unigram")
        found = kind, normalizer.get("type"), (saved["pre_tokenizer"] or {}).get("type")
        if found != ("WordPiece", "BertNormalizer", "BertPreTokenizer") or not normalizer["clean_text"]:
            raise _other_tokenizer(kind if kind != "WordPiece" else "modified WordPiece")
        ids = model["vocab"] | {each["content"]: each["id"] for each in added}
    else:
        kind = settings.get("tokenizer_class") or json_in(files, "config.json").get("tokenizer_class") or _TOKENIZERS[0]
        if kind.removesuffix("Fast") not in _TOKENIZERS:
            raise _other_tokenizer(kind)
        if "vocab.txt" not in files:
            raise Unsupported("has neither tokenizer.json nor vocab.txt. Save its tokenizer beside it.")
        lines = files["vocab.txt"].decode("utf-8-sig").removesuffix("\n").split("\n")
        ids, model, normalizer = {line.removesuffix("\r"): index for index, line in enumerate(lines)}, {}, {}
        added = [{"content": each} for each in (*_SPECIAL_TOKENS.values(), "[PAD]", "[MASK]") if each in ids]
    if absent := [each for each in _SPECIAL_TOKENS.values() if each not in ids]:
        raise _other_tokenizer(f"WordPiece without {absent[0]}")
    if len(added) > _MOST_ADDED_TOKENS or any(each.get("normalized") or each.get("single_word") for each in added):
        raise _other_tokenizer("WordPiece with added words")
    return Vocabulary(
        ids,
        [each["content"] for each in added],
        settings.get("do_lower_case", normalizer.get("lowercase", True)),
        settings.get("strip_accents", normalizer.get("strip_accents")),
        settings.get("tokenize_chinese_chars", normalizer.get("handle_chinese_chars", True)),
        model.get("max_input_chars_per_word", 100),
    )


def _other_tokenizer(kind: str) -> Unsupported:
    return Unsupported(
        f"has a tokenizer of the kind {kind}, which is not supported. Use an encoder with BERT's WordPiece tokenizer, "
        "such as sentence-transformers/all-MiniLM-L6-v2 or google-bert/bert-base-multilingual-cased."
    )
