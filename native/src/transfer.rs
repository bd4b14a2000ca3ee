//! Silent oblivious transfer. A block is a pair of 64-bit words.

use bytemuck::{cast_slice, cast_slice_mut};
use kernels::ferret::{Batch, Role};
use kernels::hash;
use kernels::prg::Block;
use numpy::PyUntypedArrayMethods;
use pyo3::prelude::*;

use crate::buffers::{In, Out, with_unsigned};

/// `base` has the shape (trees, depth, 2).
fn batch<'a>(salt: [u8; 16], base: &'a In<u64>) -> PyResult<Batch<'a>> {
    Ok(Batch { salt, depth: base.shape()[1], base: cast_slice(base.as_slice()?) })
}

fn expand(
    batch: Batch,
    role: Role,
    secret: In<u64>,
    first: usize,
    mut out: Out<u64>,
) -> PyResult<()> {
    let py = secret.py();
    let (secret, out) = (cast_slice(secret.as_slice()?), cast_slice_mut(out.as_slice_mut()?));
    py.detach(|| batch.expand(&role, secret, first, out));
    Ok(())
}

#[pyfunction]
pub fn tree_corrections(
    salt: [u8; 16],
    base: In<u64>,
    delta: Block,
    mut out: Out<u64>,
) -> PyResult<()> {
    let (batch, out) = (batch(salt, &base)?, cast_slice_mut(out.as_slice_mut()?));
    base.py().detach(|| batch.corrections(delta, out));
    Ok(())
}

#[pyfunction]
pub fn expand_sender(
    salt: [u8; 16],
    base: In<u64>,
    delta: Block,
    secret: In<u64>,
    first: usize,
    out: Out<u64>,
) -> PyResult<()> {
    expand(batch(salt, &base)?, Role::Sender { delta }, secret, first, out)
}

#[pyfunction]
pub fn expand_receiver(
    salt: [u8; 16],
    base: In<u64>,
    corrections: In<u64>,
    secret: In<u64>,
    first: usize,
    out: Out<u64>,
) -> PyResult<()> {
    let corrections = cast_slice(corrections.as_slice()?);
    expand(batch(salt, &base)?, Role::Receiver { corrections }, secret, first, out)
}

/// Hashes `keys ⊕ offset` into the columns of `out` from `start` on, a word in each row.
#[pyfunction]
pub fn fill_pads(
    salt: [u8; 16],
    first: u64,
    keys: In<u64>,
    offset: Block,
    out: &Bound<PyAny>,
    start: usize,
) -> PyResult<()> {
    let (py, keys) = (out.py(), cast_slice(keys.as_slice()?));
    with_unsigned!(out as try_readwrite => {
        let columns = out.shape()[1];
        let rows = out.as_slice_mut()?.chunks_exact_mut(columns);
        let mut planes: Vec<_> = rows.map(|row| &mut row[start..]).collect();
        py.detach(|| hash::fill_pads(salt, first, keys, offset, &mut planes))
    })
}
