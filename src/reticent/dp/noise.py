"""Streams of correlated noise, made from Z a block of steps and a part of the model at a time.

A part stays in the processor's cache while one matrix product correlates it. A stream holds at most
`buffers` vectors of the model's size, yields arrays that the caller may keep or change, and needs
nothing but the key to start at any step.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from reticent.dp.randomness import PART_SIZE, Floats, WhiteNoise
from reticent.dp.workloads import Array, Workload

_MOST_ROWS_HELD = 256


def regenerated(
    white: WhiteNoise, mixing: Array, rows: range, start: int, buffers: int
) -> Iterator[Floats]:
    """Rows of mixing · Z[rows], from step `start` of the run. Z is made again for each block."""
    held = np.empty((min(len(rows), buffers, _MOST_ROWS_HELD), white.width), white.dtype)
    scratch = _scratch(white, len(rows))
    skipped = max(0, start - rows.start)
    # Blocks begin at the same steps wherever the stream does, so it repeats to the last bit.
    for first in range(skipped - skipped % len(held), len(rows), len(held)):
        stop = min(first + len(held), len(rows))
        weights = mixing[first:stop, :stop].astype(white.dtype)
        for part in white.parts():
            inputs = scratch[:stop, : part.stop - part.start]
            white.fill(rows.start, part, inputs)
            np.matmul(weights, inputs, out=held[: stop - first, part])
        yield from (row.copy() for row in held[max(0, skipped - first) : stop - first])


def autoregressive(white: WhiteNoise, blocks: Iterable[Array], lags: int) -> Iterator[Floats]:
    """Each block maps the last `lags` rows of noise and new rows of Z to as many rows of noise."""
    step = 0
    for block in blocks:
        weights, count = block.astype(white.dtype), len(block)
        if step == 0:
            held = np.zeros((lags + count, white.width), white.dtype)
            scratch = _scratch(white, lags + count)
        with _one_thread():
            for part in white.parts():
                inputs = scratch[: lags + count, : part.stop - part.start]
                inputs[:lags] = held[len(held) - lags :, part]
                white.fill(step, part, inputs[lags:])
                held[:lags, part] = inputs[:lags]
                np.matmul(weights, inputs, out=held[lags : lags + count, part])
        step += count
        yield from (row.copy() for row in held[lags : lags + count])


def buffered(white: WhiteNoise, weights: Array, states: int) -> Iterator[Floats]:
    """Without end: `weights` maps the state and new rows of Z to the state's change and the noise.

    It gives the change because single precision cannot hold a decay rate that is close to 1.
    """
    matrix, count = weights.astype(white.dtype), len(weights) - states
    state = np.zeros((states, white.width), white.dtype)
    held = np.empty((count, white.width), white.dtype)
    scratch, change = _scratch(white, len(matrix)), _scratch(white, states)
    step = 0
    while True:
        with _one_thread():
            for part in white.parts():
                size = part.stop - part.start
                inputs = scratch[:, :size]
                inputs[:states] = state[:, part]
                white.fill(step, part, inputs[states:])
                np.matmul(matrix[states:], inputs, out=held[:, part])
                state[:, part] += np.matmul(matrix[:states], inputs, out=change[:, :size])
        step += count
        yield from (row.copy() for row in held)


def in_model_space(gradient_noise: Iterable[Floats], workload: Workload) -> Iterator[Floats]:
    """BZ = A · (C⁻¹Z): the noise that has built up in the model after each step."""
    for step, (rate, noise) in enumerate(zip(workload.rates(), gradient_noise, strict=True)):
        if step == 0:
            velocity, position = np.zeros_like(noise), np.zeros_like(noise)
        velocity *= workload.momentum
        velocity += noise
        position += float(rate) * velocity
        yield position.copy()


def _scratch(white: WhiteNoise, rows: int) -> Floats:
    # Rows a power of two apart would all fall into the same sets of the cache.
    return np.empty((rows, min(white.width, PART_SIZE) + 16), white.dtype)


def _one_thread() -> AbstractContextManager[object]:
    """For small products: BLAS threads would gain nothing, then spin on the cores of torch."""
    return _thread_pools().limit(limits=1)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
