//! The kernels of `egpusim-kernels`, for Python. Types and operations go by numpy's names.

use std::str::FromStr;

use egpusim_kernels::{self as arrays, Input, Reduction};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// An array's address, type and shape.
type Array = (u64, String, Vec<u64>);

/// One run of one kernel.
#[pyclass(frozen, get_all, module = "cudabridge._native")]
pub struct Launch {
    name: String,
    ptx: String,
    grid: [u32; 3],
    block: [u32; 3],
    arguments: Vec<u8>,
}

/// An array or the bits of a scalar.
#[derive(FromPyObject)]
pub enum Operand {
    Array(Array),
    Scalar(u64),
}

fn named<T: FromStr>(name: &str) -> PyResult<T> {
    name.parse().map_err(|_| PyValueError::new_err(format!("there is no kernel for {name}")))
}

fn array((address, dtype, shape): Array) -> PyResult<arrays::Array> {
    Ok(arrays::Array { address, dtype: named(&dtype)?, shape })
}

fn listed(launches: impl IntoIterator<Item = arrays::Launch>) -> PyResult<Vec<Launch>> {
    let launch = |arrays::Launch { name, ptx, grid, block, arguments }| Launch {
        name,
        ptx,
        grid,
        block,
        arguments,
    };
    Ok(launches.into_iter().map(launch).collect())
}

/// Each operand comes with the type in which it is used.
#[pyfunction]
pub fn map(name: &str, operands: Vec<(Operand, String)>, result: Array) -> PyResult<Vec<Launch>> {
    let inputs = operands.into_iter().map(|(operand, dtype)| match operand {
        Operand::Array(it) => Ok(Input::Array(array(it)?, named(&dtype)?)),
        Operand::Scalar(bits) => Ok(Input::Scalar(bits, named(&dtype)?)),
    });
    listed(arrays::map(named(name)?, &inputs.collect::<PyResult<Vec<_>>>()?, &array(result)?))
}

#[pyfunction]
pub fn transpose(input: Array, axes: Vec<usize>, result: Array) -> PyResult<Vec<Launch>> {
    listed(arrays::transpose(&array(input)?, &axes, &array(result)?))
}

#[pyfunction]
pub fn matmul(a: Array, b: Array, result: Array) -> PyResult<Vec<Launch>> {
    listed(arrays::matmul(&array(a)?, &array(b)?, &array(result)?))
}

#[pyfunction]
pub fn random(seed: u64, result: Array) -> PyResult<Vec<Launch>> {
    listed(arrays::random(seed, &array(result)?))
}

fn reduction(name: &str, input: Array, result: &Array) -> PyResult<Reduction> {
    Ok(Reduction { reducer: named(name)?, input: array(input)?, dtype: named(&result.1)? })
}

#[pyfunction]
pub fn reduction_scratch(name: &str, input: Array, result: Array) -> PyResult<u64> {
    Ok(reduction(name, input, &result)?.scratch_bytes())
}

#[pyfunction]
pub fn reduce(name: &str, input: Array, result: Array, scratch: u64) -> PyResult<Vec<Launch>> {
    listed(reduction(name, input, &result)?.launches(scratch, result.0))
}
