"""A Hugging Face sequence classifier or regressor, run by `transformers`."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from transformers.utils import logging

from reticent.data.text import texts_or_pairs, warn_of_cuts
from reticent.errors import InputError
from reticent.store.documents import damaged
from reticent.store.folder import WEIGHTS

_BATCH_SIZE = 32


class TextModel:
    def __init__(self, folder: Path) -> None:
        self._model, self._tokenizer = _load(folder)
        config = self._model.config
        self._max_tokens = min(
            self._tokenizer.model_max_length, getattr(config, "max_position_embeddings", 512)
        )
        labels = tuple(str(config.id2label[i]) for i in range(config.num_labels))
        regressor = len(labels) == 1 or config.problem_type == "regression"
        self.classes = None if regressor else labels

    def logits(self, inputs: object) -> NDArray[np.float32]:
        """The logits of each text or pair."""
        rows = self._tokenize(texts_or_pairs(inputs))
        logits = np.empty((len(rows), self._model.config.num_labels), np.float32)
        # Batches of like length waste less on padding.
        order = np.argsort([len(row["input_ids"]) for row in rows])
        for start in range(0, len(rows), _BATCH_SIZE):
            chosen = order[start : start + _BATCH_SIZE]
            batch = self._tokenizer.pad([rows[i] for i in chosen], return_tensors="pt")
            with torch.inference_mode():
                logits[chosen] = self._model(**batch).logits.numpy()
        return logits

    def _tokenize(self, inputs: list[tuple[str, ...]]) -> list[dict[str, list[int]]]:
        rows, cut = [], 0
        for parts in inputs:
            row = self._tokenizer(*parts, verbose=False)
            if len(row["input_ids"]) > self._max_tokens:
                row = self._tokenizer(*parts, truncation=True, max_length=self._max_tokens)
                cut += 1
            rows.append(dict(row))
        warn_of_cuts(cut, len(rows), self._max_tokens)
        return rows


def _load(folder: Path) -> tuple[Any, Any]:
    logging.disable_progress_bar()
    try:
        model, report = AutoModelForSequenceClassification.from_pretrained(
            folder,
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
            output_loading_info=True,
        )
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except SafetensorError as error:
        raise damaged(folder / WEIGHTS, error) from None
    except Exception as error:  # The loaders raise nearly any kind of error.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{folder} cannot be loaded as a sequence classifier ({reason}). Check its files."
        ) from error
    # In both cases `transformers` would carry on, and answer at random.
    if absent := sorted(report["missing_keys"]):
        raise InputError(
            f"{folder} has no weights for {absent[0]}. Use a model that was fine-tuned for "
            "sequence classification or regression."
        )
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise InputError(f"{folder} has no tokenizer. Save one there with its save_pretrained.")
    return model.eval(), tokenizer
