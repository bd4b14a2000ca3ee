//! The kernels assert their sizes and check every index. A failure reaches Python as `ValueError`.

use std::panic::{AssertUnwindSafe, catch_unwind, set_hook};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// The exception carries the message, so nothing need be printed.
pub fn silence_panics() {
    set_hook(Box::new(|_| {}));
}

/// Kernels keep no state, so a failure spoils only the caller's output array.
pub fn checked<T>(call: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|cause| {
        let text = cause.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| cause.downcast_ref::<&str>().copied()).unwrap_or_default();
        Err(PyValueError::new_err(format!("the arguments do not fit: {text}")))
    })
}
