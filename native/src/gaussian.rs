//! Standard normal samples from a keyed stream, so that noise can be made again and not stored.

use numpy::PyReadwriteArray1;
use pyo3::prelude::*;
use rand_distr::{Distribution, StandardNormal};

use crate::prg::Words;

#[derive(FromPyObject)]
pub enum Floats<'py> {
    Single(PyReadwriteArray1<'py, f32>),
    Double(PyReadwriteArray1<'py, f64>),
}

/// Fills `out` with the first samples of the stream named by `(key, row, part)`.
#[pyfunction]
pub fn fill_gaussian(py: Python, key: [u8; 16], row: u32, part: u32, out: Floats) -> PyResult<()> {
    let mut words = Words::new(key, (u128::from(row) << 96) | (u128::from(part) << 64));
    let mut sample = move || -> f64 { StandardNormal.sample(&mut words) };
    match out {
        Floats::Single(mut out) => {
            let out = out.as_slice_mut()?;
            py.detach(|| out.fill_with(|| sample() as f32));
        }
        Floats::Double(mut out) => {
            let out = out.as_slice_mut()?;
            py.detach(|| out.fill_with(sample));
        }
    }
    Ok(())
}
