"""`reticent.load`: a model's answers in plain floating point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from reticent.data.encoding import Encoding
from reticent.data.schema import Schema
from reticent.errors import InputError
from reticent.store.folder import read_card, read_config, resolve
from reticent.store.prediction import Prediction, predictions


@dataclass(frozen=True)
class Predictor:
    """A loaded model. One that reads tables has a schema; one that reads text has none."""

    classes: tuple[str, ...] | None
    schema: Schema | None
    card: dict[str, Any] | None
    _logits: Callable[[Any], NDArray[Any]]

    @property
    def takes_text(self) -> bool:
        return self.schema is None

    def predict(
        self, inputs: pd.DataFrame | Sequence[str] | Sequence[tuple[str, str]]
    ) -> list[Prediction]:
        """One prediction for each row of a data frame, or for each text or pair in a list."""
        return predictions(self._logits(inputs), self.classes)


def load(model: str | Path, *, keep: int | None = None) -> Predictor:
    """Opens a model folder, or a Hugging Face sequence classifier or regressor by name.

    With `keep`, only so many tokens go on after a transformer's first block.
    """
    folder = resolve(model)
    config, card = read_config(folder), read_card(folder)
    if keep is not None and str(config.get("model_type")).startswith("reticent-"):
        raise InputError(f"{model} is not a transformer, so there are no tokens to keep.")
    # Each kind imports only its own libraries, which take seconds to load.
    match config.get("model_type"):
        case "reticent-linear" | "reticent-mlp" | "reticent-cnn":
            from reticent.nets.saving import load_net

            net, encoding = load_net(folder)
            return _table_predictor(encoding, card, net.logits)
        case "reticent-lstm":
            from reticent.nets.saving import load_word_net

            lstm = load_word_net(folder)
            return Predictor(lstm.words, None, card, lstm.logits)
        case "reticent-trees":
            from reticent.store.tree_model import read_tree_model

            trees = read_tree_model(folder)
            return _table_predictor(trees.encoding, card, trees.logits)
        case "reticent-rules":
            from reticent.store.rule_model import read_rule_model

            rules = read_rule_model(folder)
            return _table_predictor(rules.encoding, card, rules.logits)
        case "torch-module":
            raise InputError(
                f"{model} holds the weights of your own class {config.get('class')}. Build that "
                "module and fill it with safetensors.torch.load_model."
            )
    from reticent.nets.elimination import eliminate_words
    from reticent.nets.transformer import TextModel

    transformer = TextModel.from_folder(folder)
    if keep is not None:
        eliminate_words(transformer.net, keep)
    return Predictor(transformer.classes, None, card, transformer.logits)


def _table_predictor(
    encoding: Encoding, card: dict[str, Any] | None, logits: Callable[[Any], NDArray[Any]]
) -> Predictor:
    return Predictor(
        encoding.classes,
        encoding.schema,
        card,
        lambda frame: encoding.decode_target(logits(encoding.encode(frame))),
    )
