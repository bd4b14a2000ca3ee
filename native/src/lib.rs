//! Reticent's hot loops: pure functions on buffers that do no I/O and release the GIL.

use pyo3::prelude::*;

mod gaussian;
mod prg;

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::gaussian::fill_gaussian;
}
