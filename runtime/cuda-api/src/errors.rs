//! Errors' names and texts, and the Runtime API's last error.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::sync::LazyLock;

use egpusim_cuda::{Code, Result, require};
use egpusim_ffi::{Out, entry, last_error};
use heck::ToShoutySnakeCase;

const UNRECOGNIZED: &CStr = c"unrecognized error code";

struct Words {
    runtime_name: CString,
    /// None for an error that only the Runtime API has.
    driver_name: Option<CString>,
    text: CString,
}

static WORDS: LazyLock<BTreeMap<u32, Words>> = LazyLock::new(|| {
    let c = |text: &str| CString::new(text).unwrap_or_default();
    let words = |code: Code| Words {
        runtime_name: c(&format!("cudaError{}", <&str>::from(code))),
        driver_name: driver_name(code).map(|name| c(&format!("CUDA_ERROR_{name}"))),
        text: c(code.text()),
    };
    let (runtime_name, driver_name) = (c("cudaSuccess"), Some(c("CUDA_SUCCESS")));
    let success = (0, Words { runtime_name, driver_name, text: c("no error") });
    let codes = (1..=Code::Unknown as u32).filter_map(Code::from_repr);
    codes.map(|code| (code as u32, words(code))).chain([success]).collect()
});

fn driver_name(code: Code) -> Option<String> {
    let name = match code {
        Code::MemoryAllocation => "OutOfMemory",
        Code::InitializationError => "NotInitialized",
        Code::CudartUnloading => "Deinitialized",
        Code::DevicesUnavailable => "DeviceUnavailable",
        Code::InvalidKernelImage => "InvalidImage",
        Code::DeviceUninitialized => "InvalidContext",
        Code::NoKernelImageForDevice => "NoBinaryForGpu",
        Code::InvalidResourceHandle => "InvalidHandle",
        Code::SymbolNotFound => "NotFound",
        Code::LaunchFailure => "LaunchFailed",
        _ if (9..100).contains(&(code as u32)) => return None,
        _ => code.into(),
    };
    Some(name.to_shouty_snake_case())
}

#[entry(cudaGetErrorName)]
fn runtime_error_name(code: u32) -> &'static CStr {
    WORDS.get(&code).map_or(UNRECOGNIZED, |words| &words.runtime_name)
}

#[entry(cudaGetErrorString)]
fn runtime_error_text(code: u32) -> &'static CStr {
    WORDS.get(&code).map_or(UNRECOGNIZED, |words| &words.text)
}

#[entry(cuGetErrorName)]
fn driver_error_name(code: u32, name: Out<*const c_char>) -> Result {
    give(name, WORDS.get(&code).and_then(|words| words.driver_name.as_deref()))
}

#[entry(cuGetErrorString)]
fn driver_error_text(code: u32, text: Out<*const c_char>) -> Result {
    let words = WORDS.get(&code).filter(|words| words.driver_name.is_some());
    give(text, words.map(|words| words.text.as_c_str()))
}

fn give(out: Out<*const c_char>, text: Option<&'static CStr>) -> Result {
    out.set(text.map_or(std::ptr::null(), CStr::as_ptr))?;
    require(text.is_some())
}

#[entry(cudaGetLastError)]
fn take_last_error() -> u32 {
    last_error::take()
}

#[entry(cudaPeekAtLastError)]
fn peek_at_last_error() -> u32 {
    last_error::peek()
}
