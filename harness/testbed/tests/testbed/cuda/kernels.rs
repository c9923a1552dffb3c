//! Kernels: recorded results, variables, printing, the heap, and faults.

use std::io::{BufRead, BufReader};

use base64::prelude::{BASE64_STANDARD, Engine};
use egpusim_cuda::{Code, Context, DevicePtr, Kernel, Op, Result, Shape};
use egpusim_spec::program::DeviceMessage;
use serde_json::Value;

use super::{check, with_program};
use crate::rig::Rig;

/// Five kernels that nvcc compiled, with the bytes that an H100 gave.
const RECORDED: &[u8] = include_bytes!("../../data/first-kernels.jsonl.gz");

fn bytes(case: &Value, key: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(case[key].as_str().unwrap()).unwrap()
}

async fn run_case(context: Context, case: Value) -> Result<Vec<u8>> {
    let module = context.load_module(&[case["ptx"].as_str().unwrap()]).await?;
    let kernel = module.function(case["entry"].as_str().unwrap())?;
    let (data, size) = (bytes(&case, "input"), case["out_bytes"].as_u64().unwrap());
    let (input, output) =
        (context.allocate(data.len() as u64).await?, context.allocate(size).await?);
    let stream = context.default_stream();
    context.upload(input, &data).await?;
    context.fill(&stream, output, case["fill"].as_u64().unwrap_or(0xcd) as u8, size).await?;
    let sides = |key: &str| serde_json::from_value(case[key].clone()).unwrap();
    let shared_bytes = case["shared"].as_u64().unwrap() as u32;
    let shape = Shape { grid: sides("grid"), block: sides("block"), shared_bytes };
    let arguments = kernel.pack(&[&input.0.to_le_bytes(), &output.0.to_le_bytes()])?;
    context.launch(&stream, &kernel, shape, &arguments).await?;
    let result = context.download(output, size as usize).await?;
    module.unload(&context).await.map(|()| result)
}

#[test]
fn nvccs_kernels_give_the_bytes_that_a_real_gpu_gave() {
    let rig = Rig::connected("");
    let context = rig.context(0);
    let lines = BufReader::new(flate2::read::GzDecoder::new(RECORDED)).lines();
    let cases: Vec<Value> = lines.map(|line| line.unwrap().parse().unwrap()).collect();
    assert_eq!(cases.len(), 5);
    for case in cases {
        let output = rig.wait(run_case(context.clone(), case.clone())).unwrap();
        assert!(output == bytes(&case, "expected"), "{} differs", case["name"]);
    }
    assert_eq!(rig.report().violations, []);
}

#[test]
fn a_variable_starts_at_its_initial_value() {
    check(async |program| {
        program.run("count", &[]).await?;
        assert_eq!(program.first_word(program.module.variable("counter")?.0).await?, 42);
        Ok(())
    });
}

#[test]
fn what_a_kernel_prints_is_there_when_it_has_finished() {
    check(async |program| {
        program.run("greet", &[]).await?;
        program.run("greet", &[]).await?;
        let greeting = DeviceMessage::Print { format: b"hi".into(), arguments: Vec::new() };
        assert_eq!(program.context.runtime().take_output(), [greeting.clone(), greeting]);
        Ok(())
    });
}

#[test]
fn a_failed_assertion_is_sticky_and_tells_where_it_was() {
    check(async |program| {
        assert_eq!(program.run("complain", &[]).await.unwrap_err().code, Code::Assert);
        assert_eq!(program.context.allocate(4).await.unwrap_err().code, Code::Assert);
        let output = program.context.runtime().take_output();
        assert!(matches!(output[..], [DeviceMessage::Assert { line: 7, .. }]), "{output:?}");
        Ok(())
    });
}

#[test]
fn kernels_get_different_blocks_of_the_heap() {
    check(async |program| {
        let places = program.words(0).await?;
        program.run("take", &[places]).await?;
        program.run("take", &[places + 8]).await?;
        let blocks = program.context.download(places, 16).await?;
        assert_ne!(blocks[..8], [0; 8]);
        assert_ne!(blocks[..8], blocks[8..]);
        Ok(())
    });
}

#[test]
fn a_reset_clears_a_sticky_error_and_frees_the_memory() {
    check(async |program| {
        let mut context = program.context.clone();
        let free = context.vram_use().await?.free_bytes;
        context.allocate(1 << 30).await?;
        let error = program.run("stamp", &[DevicePtr(0)]).await.unwrap_err();
        assert_eq!((error.code, error.cause), (Code::IllegalAddress, None));
        context.reset().await?;
        assert!(context.vram_use().await?.free_bytes >= free);
        Ok(())
    });
}

#[test]
fn a_cooperative_grid_must_fit_on_the_gpu_at_once() {
    check(async |program| {
        let (context, function) = (&program.context, program.module.function("count")?);
        let most = context.info().multiprocessors
            * function.blocks_per_multiprocessor(context.info(), 32, 0);
        let kernel = |blocks| {
            let shape = Shape { grid: [blocks, 1, 1], block: [32, 1, 1], shared_bytes: 0 };
            Kernel { function: function.clone(), shape, arguments: Vec::new(), cooperative: true }
        };
        let refusal = Op::launch(context, kernel(most + 1)).err().unwrap();
        assert_eq!(refusal.code, Code::CooperativeLaunchTooLarge);
        context.enqueue(&context.default_stream(), Op::launch(context, kernel(2))?).await?;
        assert_eq!(program.first_word(program.module.variable("counter")?.0).await?, 41 + 64);
        Ok(())
    });
}

#[test]
fn the_kernel_time_out_ends_one_context_and_resets_nothing() {
    let rig = Rig::connected("[policy]\nkernel_timeout_ms = 1");
    let error = with_program(&rig, async |program| Ok(program.run("spin", &[]).await.unwrap_err()));
    assert_eq!((error.code, error.cause), (Code::LaunchTimeout, None));
    with_program(&rig, async |program| program.run("count", &[]).await);
    assert_eq!(rig.gpu().status().boots, 1);
}
