import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from reticent.data.encoding import Encoding
from reticent.data.reader import read_table
from reticent.data.schema import Column, Schema
from reticent.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 6, 5, 3), np.uint8)


def encoding(shape=(3, 6, 5)):
    columns = {"image": Column(shape=shape), "label": Column(categories=["cat", "dog"])}
    return Encoding(Schema(columns=columns))


def png(array):
    Image.fromarray(array).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


@pytest.mark.parametrize("name", ["folder", "bytes.parquet", "uint8.npz", "floats.npz"])
def test_every_container_gives_the_same_constant_scaling(tmp_path, name):
    labels = ["cat", "dog"]
    for label, array in zip(labels, PIXELS, strict=True):
        (tmp_path / "folder" / label).mkdir(parents=True)
        (tmp_path / "folder" / label / "1.PNG").write_bytes(png(array))
    cells = [{"bytes": png(array), "path": "1.png"} for array in PIXELS]
    pd.DataFrame({"image": cells, "label": labels}).to_parquet(tmp_path / "bytes.parquet")
    channels_first = PIXELS.transpose(0, 3, 1, 2)
    np.savez(tmp_path / "uint8.npz", x=PIXELS, y=labels)
    np.savez(tmp_path / "floats.npz", x=channels_first / 255, y=labels)

    frame = read_table(tmp_path / name)
    expected = channels_first.reshape(2, -1) / 127.5 - 1
    np.testing.assert_allclose(encoding().encode(frame), expected, atol=1e-6)
    assert list(encoding().targets(frame)) == [0, 1]


def test_an_image_is_brought_to_the_schemas_shape():
    frame = pd.DataFrame({"image": [png(np.full((9, 9, 3), (255, 0, 0), np.uint8))]})
    np.testing.assert_allclose(encoding((1, 2, 2)).encode(frame), [[2 * 0.299 - 1] * 4], atol=1e-6)


@pytest.mark.parametrize(
    ("cell", "message"),
    [(b"junk", "cannot be read"), (None, "no image"), (PIXELS[0] * 1.0, "not within 0 to 1")],
    ids=["damaged", "missing", "unscaled"],
)
def test_a_bad_image_is_refused_by_row(cell, message):
    with pytest.raises(InputError, match=f"row 1: .*{message}"):
        encoding().encode(pd.DataFrame({"image": [png(PIXELS[0]), cell]}))
