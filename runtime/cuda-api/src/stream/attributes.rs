//! A stream's attributes. All but its priority only tune a real GPU, and are kept so that they read back.

use std::cell::RefCell;
use std::collections::BTreeMap;

use egpusim_cuda::{Code, Result};
use egpusim_ffi::{Handle, Process, Void, entry};

use crate::nvidia::*;

/// Each hint's number, with the words of its default value.
const HINTS: [(u32, &[u32]); 4] = [
    (CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW, &[0; 8]),
    (CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY, &[u32::MAX]),
    (CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP, &[0]),
    (CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN, &[0]),
];

/// By stream and attribute.
#[derive(Default)]
struct Hints(RefCell<BTreeMap<(Handle, u32), Vec<u32>>>);

pub fn forget(process: &Process, stream: Handle) {
    process.extension::<Hints>().0.borrow_mut().retain(|&(owner, _), _| owner != stream);
}

fn hint(process: &Process, stream: Handle, which: u32) -> Result<Vec<u32>> {
    let (_, default) = HINTS.iter().find(|hint| hint.0 == which).ok_or(Code::InvalidValue)?;
    let given = process.extension::<Hints>().0.borrow().get(&(stream, which)).cloned();
    Ok(given.unwrap_or_else(|| default.to_vec()))
}

#[entry(cuStreamGetAttribute, cudaStreamGetAttribute, _ptsz)]
async fn get(process: &Process, handle: Handle, which: u32, value: Void) -> Result {
    let (_, stream) = process.stream(handle).await?;
    match which {
        CU_LAUNCH_ATTRIBUTE_PRIORITY => value.output().set(stream.priority()),
        _ => value.output().set_all(hint(process, handle, which)?),
    }
}

#[entry(cuStreamSetAttribute, cudaStreamSetAttribute, _ptsz)]
async fn set(process: &Process, handle: Handle, which: u32, value: Void) -> Result {
    let (_, stream) = process.stream(handle).await?;
    if which == CU_LAUNCH_ATTRIBUTE_PRIORITY {
        return value.input().get().map(|priority| stream.set_priority(priority));
    }
    let words = value.input().array(hint(process, handle, which)?.len())?;
    process.extension::<Hints>().0.borrow_mut().insert((handle, which), words);
    Ok(())
}

#[entry(cuStreamCopyAttributes, cudaStreamCopyAttributes, _ptsz)]
async fn copy(process: &Process, to: Handle, from: Handle) -> Result {
    let priority = process.stream(from).await?.1.priority();
    process.stream(to).await?.1.set_priority(priority);
    for (which, _) in HINTS {
        let words = hint(process, from, which)?;
        process.extension::<Hints>().0.borrow_mut().insert((to, which), words);
    }
    Ok(())
}
