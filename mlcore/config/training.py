"""Settings for the network, its training and the choice of checkpoint."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from mlcore.config.base import FreeForm, FunctionReference, KeyOf, Name, Section, Share, listed
from mlcore.config.model_types import MODEL_TYPES

MAX_WORKERS = 32
Splits = Annotated[list[Literal["train", "eval"]], BeforeValidator(listed), Field(min_length=1)]


class Model(Section):
    type: Annotated[str, KeyOf(MODEL_TYPES)] | None = None
    """The model family. Default: `tfx` if the module has a `run_fn`, `custom` if it has a `build_model`, `network`
    if all features are texts or images, else `auto`, a blend of a network with trees or with statistical forecasts."""
    hidden_units: list[PositiveInt] | None = None
    """Width of each hidden layer. Default: `[128, 64]`, or none for a lone text feature."""
    dropout: Share | None = None
    """Share of units dropped in training. Default: 0.1, or 0.3 with text."""
    embedding_size: PositiveInt | None = None
    """Width of embeddings. Default: 8 for a category, 16 for tags, 64 for text."""
    student: bool = False
    """Train this model as a teacher, and serve a small network without encoders that learns from its outputs."""
    signature: Name | None = None
    """For a `run_fn`: the signature of the saved model to call. Default: `serving_default`, or the only one."""
    output: Name | None = None
    """For a `run_fn`: the output of that signature that holds the prediction. Default: the only one."""
    classes: list[Name] | None = None
    """For a `run_fn`: the class that each column of that output stands for. Default: the ids that `preprocessing_fn`
    gives the label, else the label's own numbers."""
    logits: bool | None = None
    """For a `run_fn`: whether that output holds logits. Default: yes, unless its values are probabilities."""
    keras: Annotated[int, Field(ge=2, le=3)] | None = None
    """For a `run_fn`: the major version that `keras` and `tf.keras` stand for. Default: 2, as under TFX."""


class Train(Section):
    loss: Literal["squared", "absolute", "poisson", "tweedie"] | None = None
    """Of a regression: `absolute` predicts the median, `poisson` suits counts, and `tweedie` amounts that are often 0.
    Default: `squared`."""
    epochs: PositiveInt | None = None
    """Most passes over the training split. Default: chosen from the number of rows."""
    max_steps: PositiveInt | None = None
    """Most batches to train on. With `epochs`, the lower limit holds."""
    batch_size: PositiveInt | None = None
    """Rows in each step, over all workers. Default: 32 to 512, chosen from the number of rows."""
    eval_batch_size: PositiveInt = 8192
    """Rows scored at a time."""
    learning_rate: PositiveFloat | None = None
    """Adam's peak learning rate. Default: set by the model family."""
    encoder_learning_rate: PositiveFloat | None = None
    """The same for the layers that a feature's `fine_tune` trains. Default: 0.0001."""
    shuffle_buffer: PositiveInt = 1_000_000
    """Rows held in memory and shuffled together."""
    early_stopping: bool = True
    """Stop when `select.metric` has not improved for `patience` checkpoints. With `accuracy`, `precision` or `recall`,
    the eval loss must have stopped falling too."""
    patience: PositiveInt = 5
    """Checkpoints without improvement before an early stop."""
    checkpoint_steps: PositiveInt | None = None
    """Steps between checkpoints. Default: about one epoch."""
    refit: bool | None = None
    """After the gate, train on the eval and test rows too, and serve that model. Default: on for `auto` and `trees`."""
    warm_start: bool | None = None
    """Continue from the newest passing version dated before the run. Default: on for `auto` from 200,000 training
    rows, for as long as the transform's analysis is kept."""
    base_model: PositiveInt | None = None
    """The version to continue from. It implies `warm_start`."""
    workers: Annotated[int, Field(gt=0, le=MAX_WORKERS)] = 1
    """Devices that train together in one process: GPUs where there are any, or else logical CPU devices."""
    strategy: FunctionReference | None = None
    """Your own function that returns a `tf.distribute.Strategy`, as `file.py:function`."""
    mixed_precision: bool = False
    """Compute in bfloat16 and keep the weights in float32."""
    seed: Annotated[NonNegativeInt, Field(lt=2**31)] = 0
    """Fixes the first weights, the data order and the dropout."""
    hyperparameters: FreeForm = Field(default_factory=dict)
    """Values for your `build_model` or `run_fn`. A name such as `model.dropout` changes that setting."""
    train_steps: PositiveInt | None = None
    """For a `run_fn`: `fn_args.train_steps`. Default: `max_steps`."""
    eval_steps: PositiveInt | None = None
    """For a `run_fn`: `fn_args.eval_steps`."""
    train_splits: Splits | None = None
    """For a `run_fn`: the splits in `fn_args.train_files`. The test split is the gate's alone. Default: `[train]`."""
    eval_splits: Splits | None = None
    """For a `run_fn`: the splits in `fn_args.eval_files`. Default: `[eval]`."""
    examples: Literal["raw", "transformed"] | None = None
    """For a `run_fn`: what those files hold. Default: `transformed` if the module has a `preprocessing_fn`."""
    custom_config: FreeForm | None = None
    """For a `run_fn`: `fn_args.custom_config`. A `preprocessing_fn` with an argument of that name gets it too."""


class Select(Section):
    metric: Name | None = None
    """The eval metric that picks the checkpoint, or `latest`. Default: `auc`, `pr_auc` where under 5% of rows
    are in one of two classes, `accuracy` for multiclass, `log_loss` where one of its classes has over 80%, `rmse` for
    a predicted mean, `mae` for a median. A classifier of type `auto` takes `log_loss`, and a forecast its `loss`."""
    direction: Literal["min", "max"] | None = None
    """Which way is better. Needed for a metric of your own."""
