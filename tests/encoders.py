"""Tiny encoders with random weights, in the files that Hugging Face's libraries write."""

import json
import string

import numpy as np
from safetensors.numpy import save_file

WIDTH, LAYERS, HEADS, POSITIONS = 16, 2, 2, 24
WORDS = [
    "good",
    "great",
    "bad",
    "awful",
    "the",
    "film",
    "was",
    "Caf",
    "cafe",
    "##ing",
    "##é",
    "é",
    "中",
    "文",
    "😀",
    "ᄒ",
]
LETTERS = [prefix + letter for prefix in ("", "##") for letter in string.ascii_letters + string.digits]
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *LETTERS, *string.punctuation]
AWKWARD_TEXTS = [
    "",
    " \t\n",
    "Café, cafe\u0301 and CAFÉ: naïve Ångström, İstanbul, ΟΔΟΣ, straße",
    "中文字符和日本語のテキスト, 한국어, ไทย, עִבְרִית, हिन्दी",
    "good😀 👩‍👩‍👧 🇫🇷 ❤️ ☃ 🫠",
    "it's £5.50 (a+b)=c… “quoted” — ##ing",
    "zero\u200bwidth\x00nul\ufffd\u00a0space\u2028line\U0010ff00\U0010ff03private",
    "a[SEP]b [MASK] [sep] [UNK][CLS]",
    "x" * 100 + " " + "x" * 101,
    "good film " * 200,
]


def bert_arrays(seed=0):
    random = np.random.default_rng(seed)
    shapes = {
        "embeddings.word_embeddings": (len(TOKENS), WIDTH),
        "embeddings.position_embeddings": (POSITIONS, WIDTH),
        "embeddings.token_type_embeddings": (2, WIDTH),
        "embeddings.LayerNorm": (WIDTH,),
    }
    for layer in (f"encoder.layer.{index}." for index in range(LAYERS)):
        shapes |= {
            f"{layer}attention.{part}": (WIDTH, WIDTH)
            for part in ("self.query", "self.key", "self.value", "output.dense")
        }
        shapes |= {f"{layer}intermediate.dense": (2 * WIDTH, WIDTH), f"{layer}output.dense": (WIDTH, 2 * WIDTH)}
        shapes |= {f"{layer}{part}output.LayerNorm": (WIDTH,) for part in ("attention.", "")}
    arrays = {f"{name}.weight": random.normal("Norm" in name, 0.2, shape) for name, shape in shapes.items()}
    arrays |= {
        f"{name}.bias": random.normal(0, 0.1, shape[0]) for name, shape in shapes.items() if "_embed" not in name
    }
    return {name: values.astype(np.float32) for name, values in arrays.items()}


def write_bert(folder, lowercase=True, seed=0, **changes):
    config = {
        "model_type": "bert",
        "vocab_size": len(TOKENS),
        "hidden_size": WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "intermediate_size": 2 * WIDTH,
        "max_position_embeddings": POSITIONS,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | changes))
    (folder / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": lowercase}))
    (folder / "vocab.txt").write_text("\n".join(TOKENS) + "\n", encoding="utf-8")
    save_file(bert_arrays(seed), folder / "model.safetensors")
    return folder


def modules(*kinds):
    """The text of a modules.json in which these follow the transformer."""
    places = [("Transformer", ""), *((kind, f"{index}_{kind}") for index, kind in enumerate(kinds, 1))]
    return json.dumps([{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in places])


def write_distilbert(folder):
    """The same function as `write_bert`'s, in half precision and without the prefix of the original's names."""
    arrays = bert_arrays()
    arrays["embeddings.position_embeddings.weight"] += arrays.pop("embeddings.token_type_embeddings.weight")[0]
    names = {
        "encoder.": "transformer.",
        **{f"self.{each}": f"{each[0]}_lin" for each in ("query", "key", "value")},
        "attention.output.dense": "attention.out_lin",
        "attention.output.LayerNorm": "sa_layer_norm",
        "intermediate.dense": "ffn.lin1",
        "output.dense": "ffn.lin2",
        "output.LayerNorm": "output_layer_norm",
    }
    for old, new in names.items():
        arrays = {name.replace(old, new): values.astype(np.float16) for name, values in arrays.items()}
    sizes = {"n_layers": LAYERS, "n_heads": HEADS, "dim": WIDTH, "hidden_dim": 2 * WIDTH, "dropout": 0.1}
    save_file(arrays, write_bert(folder, model_type="distilbert", **sizes) / "model.safetensors")


def write_resnet(folder):
    """A whole ResNet-18, for images of 32 pixels."""
    random, arrays = np.random.default_rng(0), {}

    def add(convolution, norm, before, after, side):
        arrays[f"{convolution}.weight"] = random.standard_normal((after, before, side, side), np.float32) / (
            side * before**0.5
        )
        for part, value in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            arrays[f"{norm}.{part}"] = np.full(after, value, np.float32)

    add("conv1", "bn1", 3, 64, 7)
    for stack, (before, after) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        for block in (f"layer{stack}.0", f"layer{stack}.1"):
            add(f"{block}.conv1", f"{block}.bn1", before if block.endswith("0") else after, after, 3)
            add(f"{block}.conv2", f"{block}.bn2", after, after, 3)
        if before != after:
            add(f"layer{stack}.0.downsample.0", f"layer{stack}.0.downsample.1", before, after, 1)
    given = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.25] * 3}
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": given}))
    save_file(arrays, folder / "model.safetensors")
    return folder
