import dataclasses
import random
import tracemalloc

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from scipy.signal import fftconvolve
from scipy.stats import kstest

from reticent.dp import plan
from reticent.dp.mechanisms.series import reciprocal
from reticent.dp.randomness import PART_SIZE, WhiteNoise, fresh_key, gaussians

KEY = bytes(range(16))
STEPS = 70
CASES = [
    *((name, {}) for name in ("independent", "dense", "banded", "toeplitz", "blt")),
    ("dense", {"stamps": 5}),
    ("banded", {"bands": 1}),
    ("toeplitz", {"bands": 1}),
    ("toeplitz", {"bands": 3}),
]


def within(copies, white, name, **options):
    found = plan(STEPS, 7, name, momentum=0.9, **options)
    return dataclasses.replace(found, memory=copies * white.width * np.dtype(white.dtype).itemsize)


@pytest.mark.parametrize(("name", "options"), CASES)
@pytest.mark.parametrize("copies", [1, 12, 1000])
def test_noise_is_the_inverse_of_c_times_z_in_any_memory(name, options, copies):
    white = WhiteNoise(KEY, PART_SIZE + 5, np.float64)
    found = within(copies, white, name, **options)
    z = np.array([white.row(step) for step in range(STEPS)])
    np.testing.assert_allclose(found.encoder() @ list(found.noise(white)), z, atol=1e-9)


@pytest.mark.parametrize(("name", "options"), [*CASES, ("tree", {"decoder": "online"})])
@pytest.mark.parametrize("space", ["gradient", "model"])
def test_a_stream_resumes_from_the_key_to_the_last_bit(name, options, space):
    white = WhiteNoise(KEY, 50)
    found = within(12, white, name, **options)
    whole = []
    for row in found.noise(white, space=space):
        whole.append(row.tolist())
        row[:] = 0  # What a caller does to a row must not reach the next.
    for start in (1, 14, 33, STEPS - 1, STEPS):
        assert [row.tolist() for row in found.noise(white, start, space)] == whole[start:]


@pytest.mark.parametrize("name", ["dense", "banded", "toeplitz", "blt", "fft"])
def test_a_stream_keeps_to_its_memory(name):
    white = WhiteNoise(KEY, 16 * PART_SIZE)
    stream = within(12, white, name).noise(white)
    tracemalloc.start()
    count = sum(1 for _ in stream)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Beside the budget there are two rows in the caller's hands, and one part of each step.
    assert count == STEPS
    assert peak < (12 + 2 + STEPS / 16 + 1) * 4 * white.width


def test_single_precision_keeps_the_slow_decays_of_a_long_blt():
    found, white = plan(30_000, 1, "blt"), WhiteNoise(KEY, 1)
    noise = np.array(list(found.noise(white)), float)[:, 0]
    z = np.array([white.row(step)[0] for step in range(30_000)], float)
    coefficients = found.factorization.coefficients(30_000)
    assert np.abs(fftconvolve(coefficients, noise)[:30_000] - z).max() < 1e-4
    assert fftconvolve(reciprocal(coefficients, 30_000), z)[:30_000] == pytest.approx(
        noise, abs=1e-5
    )


def test_keys_come_from_the_system_whatever_is_seeded():
    keys = set()
    for _ in range(3):
        random.seed(0)
        np.random.seed(0)
        keys.add(fresh_key())
    assert [len(key) for key in keys] == [16] * 3
    assert repr(KEY) not in repr(WhiteNoise(KEY, 1))


def test_noise_is_a_function_of_aes_in_counter_mode():
    """The ziggurat takes a sign from the top bit of a word, and rejects about one word in 70."""
    counters = np.array([[0, row << 32] for row in range(300)], "<u8").tobytes()
    stream = Cipher(algorithms.AES(KEY), modes.ECB()).encryptor().update(counters)
    signs = np.frombuffer(stream, "<u8")[::2] >> 63 == 1
    assert np.mean(signs == [gaussians(KEY, row, 1)[0] > 0 for row in range(300)]) > 0.97


def test_white_noise_is_normal_and_unrelated_across_keys_rows_and_parts():
    near_key = bytes([1]) + KEY[1:]
    rows = [WhiteNoise(key, 2 * PART_SIZE).row(row) for key in (KEY, near_key) for row in (0, 1)]
    parts = np.reshape(rows, (8, PART_SIZE))
    assert kstest(parts.ravel(), "norm").pvalue > 0.01
    assert np.corrcoef(parts) == pytest.approx(np.eye(8), abs=4 / PART_SIZE**0.5)
