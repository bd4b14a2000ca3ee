//! Silent oblivious transfer. A block is a pair of 64-bit words.

use bytemuck::{cast_slice, cast_slice_mut};
use kernels::ferret::{self, Forest};
use kernels::hash;
use kernels::prg::Block;
use numpy::PyUntypedArrayMethods;
use pyo3::prelude::*;

use crate::buffers::{In, Out, with_unsigned};
use crate::checks::checked;

/// `base` has the shape (trees, depth, 2).
fn forest<'a>(salt: [u8; 16], base: &'a In<u64>) -> PyResult<Forest<'a>> {
    Ok(Forest { salt, depth: base.shape()[1], base: cast_slice(base.as_slice()?) })
}

fn blocks<'a>(out: &'a mut Out<u64>) -> PyResult<&'a mut [Block]> {
    Ok(cast_slice_mut(out.as_slice_mut()?))
}

#[pyfunction]
pub fn tree_corrections(
    salt: [u8; 16],
    base: In<u64>,
    delta: Block,
    mut out: Out<u64>,
) -> PyResult<()> {
    checked(|| {
        let (forest, out) = (forest(salt, &base)?, blocks(&mut out)?);
        base.py().detach(|| forest.corrections(delta, out));
        Ok(())
    })
}

#[pyfunction]
pub fn sender_leaves(
    salt: [u8; 16],
    base: In<u64>,
    delta: Block,
    first: usize,
    mut out: Out<u64>,
) -> PyResult<()> {
    checked(|| {
        let (forest, out) = (forest(salt, &base)?, blocks(&mut out)?);
        base.py().detach(|| forest.send(delta, first, out));
        Ok(())
    })
}

#[pyfunction]
pub fn receiver_leaves(
    salt: [u8; 16],
    base: In<u64>,
    corrections: In<u64>,
    first: usize,
    mut out: Out<u64>,
) -> PyResult<()> {
    checked(|| {
        let (forest, out) = (forest(salt, &base)?, blocks(&mut out)?);
        let corrections = cast_slice(corrections.as_slice()?);
        base.py().detach(|| forest.receive(corrections, first, out));
        Ok(())
    })
}

/// `secrets` has the shape (dimension, direction, 2).
#[pyfunction]
pub fn add_code(
    key: [u8; 16],
    first: usize,
    secrets: In<u64>,
    mut sent: Out<u64>,
    mut received: Out<u64>,
) -> PyResult<()> {
    checked(|| {
        let (py, secrets) = (secrets.py(), cast_slice(secrets.as_slice()?));
        let (sent, received) = (blocks(&mut sent)?, blocks(&mut received)?);
        py.detach(|| ferret::add_code(key, first, secrets, sent, received));
        Ok(())
    })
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
    checked(|| {
        let (py, keys) = (out.py(), cast_slice(keys.as_slice()?));
        with_unsigned!(out as try_readwrite => {
            let columns = out.shape()[1];
            let rows = out.as_slice_mut()?.chunks_exact_mut(columns);
            let mut planes: Vec<_> = rows.map(|row| &mut row[start..]).collect();
            py.detach(|| hash::fill_pads(salt, first, keys, offset, &mut planes))
        })
    })
}
