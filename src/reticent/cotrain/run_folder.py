"""The run folder: the student, the sites' models, the messages and the figures. No private rows."""

from pathlib import Path
from typing import Any

import safetensors.numpy
from torch import nn

from reticent.cotrain.run import Run
from reticent.data.encoding import Encoding
from reticent.nets.saving import save_model
from reticent.store.atomic import new_folder, write_file
from reticent.store.card import PrivacyCard
from reticent.store.documents import FORMAT_VERSION, write_json
from reticent.store.folder import write_card
from reticent.store.tree_model import write_tree_model

STUDENT = "student"


def write_run(folder: Path, run: Run, *, force: bool = False) -> None:
    with new_folder(folder, force=force) as staging:
        write_json(staging / "metrics.json", run.summary())
        _write_model(staging / STUDENT, run.student, run.encoding, run.card)
        # Through the consensus, each site's model has learned from all sites: one card covers all.
        for site, model in zip(run.card.earlier_stages, run.result.models, strict=True):
            _write_model(staging / "sites" / site.stage, model, run.encoding, run.card)
        for finished in run.result.history:
            labels = {site: vote.labels for site, vote in finished.votes.items()}
            labels["consensus"] = finished.consensus.labels
            write_file(
                staging / "messages" / f"round-{finished.consensus.round}.safetensors",
                safetensors.numpy.save(labels, {"format_version": str(FORMAT_VERSION)}),
            )


def _write_model(folder: Path, model: Any, encoding: Encoding, card: PrivacyCard) -> None:
    if isinstance(model, nn.Module):
        save_model(folder, model, card, encoding=encoding)
    else:
        write_tree_model(folder, model, encoding)
        write_card(folder, card)
