//! Copies, memsets and the memory that they use.

use egpusim_cuda::{Code, Context, Extent, Memory, Op, Result, Rows};
use egpusim_driver::Cause;
use egpusim_spec::host::HostPages;

use super::{check, with_program};
use crate::rig::Rig;

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

async fn round_trip(context: &Context, len: usize) -> Result<()> {
    let address = context.allocate(len as u64).await?;
    context.upload(address, &pattern(len)).await?;
    assert!(context.download(address, len).await? == pattern(len), "{len} bytes came back changed");
    context.free(address).await
}

#[test]
fn sizes_around_the_staging_buffers_come_back_whole() {
    check(async |program| {
        for len in [1, 4097, 1 << 20, (1 << 20) + 1, (3 << 20) + 5, 7] {
            round_trip(&program.context, len).await?;
        }
        Ok(())
    });
}

#[test]
fn pageable_copies_make_do_with_little_pinned_memory() {
    let rig = Rig::connected("");
    rig.inject("pinned-pressure leave=64KiB");
    with_program(&rig, async |program| {
        let refusal = program.context.allocate_pinned(1 << 20).await.unwrap_err();
        assert_eq!(refusal.code, Code::MemoryAllocation);
        round_trip(&program.context, 300_000).await
    });
}

#[test]
fn rows_keep_their_pitch_at_both_ends_and_a_damaged_copy_is_repeated() {
    let rig = Rig::connected("");
    let context = rig.context(0);
    rig.inject("silent-corruption");
    let rows = rig.wait(async move {
        let (stream, extent) = (context.default_stream(), Extent { width: 2, rows: 3 });
        let (device, pinned) = (context.allocate(12).await?, context.allocate_pinned(9).await?);
        let at = |address, pitch| Rows { start: Memory::At(address), pitch };
        let source = Rows { start: Memory::Pageable(HostPages::new(pattern(20)), 1), pitch: 5 };
        context.fill(&stream, pinned.address, 99, 9).await?;
        context.enqueue(&stream, Op::copy(&context, at(device, 4), source, extent)?).await?;
        let back = Op::copy(&context, at(pinned.address, 3), at(device, 4), extent)?;
        context.wait(&context.enqueue(&stream, back).await?).await.map(|()| pinned.pages)
    });
    assert_eq!(*rows.unwrap().bytes(), [1, 2, 99, 6, 7, 99, 11, 12, 99]);
    assert_eq!(rig.gpu().card().unwrap().counters().repeated_copies, 1);
}

#[test]
fn a_copy_that_is_damaged_four_times_loses_the_gpu() {
    let rig = Rig::connected("");
    let (context, card) = (rig.context(0), rig.gpu().card().unwrap());
    rig.inject("silent-corruption count=4");
    let error = rig.wait(async move { round_trip(&context, 4).await }).unwrap_err();
    assert_eq!(error.cause, Some(Cause::DataCorruption));
    assert_eq!((card.counters().repeated_copies, card.counters().uncorrected_copies), (3, 1));
}

#[test]
fn a_copy_cannot_leave_its_allocation_nor_a_pointer_be_freed_twice() {
    check(async |program| {
        let (context, address) = (&program.context, program.context.allocate(256).await?);
        assert_eq!(
            context.upload(address + 1, &[0; 256]).await.unwrap_err().code,
            Code::InvalidValue
        );
        assert_eq!(context.free(address + 4).await.unwrap_err().code, Code::InvalidValue);
        context.free(address).await?;
        assert_eq!(context.free(address).await.unwrap_err().code, Code::InvalidValue);
        assert_eq!(context.allocate(u64::MAX).await.unwrap_err().code, Code::MemoryAllocation);
        round_trip(context, 16).await
    });
}

#[test]
fn a_kernel_works_on_managed_memory_in_place() {
    check(async |program| {
        let managed = program.context.allocate_managed(4096).await?;
        managed.pages.bytes_mut()[0] = 5;
        program.run("mix", &[managed.address, program.words(2).await?]).await?;
        assert_eq!(managed.pages.bytes()[0], 17);
        program.context.free(managed.address).await
    });
}

#[test]
fn a_copy_between_two_gpus_goes_through_the_host() {
    let rig = Rig::connected("[machine]\ngpus = 2");
    let (near, far) = (rig.context(0), rig.context(1));
    let copied = rig.wait(async move {
        let (from, to) = (near.allocate(5000).await?, far.allocate(5000).await?);
        near.upload(from, &pattern(5000)).await?;
        near.copy(&near.default_stream(), to, from, 5000).await?;
        near.synchronize().await?;
        far.download(to, 5000).await
    });
    assert_eq!(copied.unwrap(), pattern(5000));
}

#[test]
fn a_context_that_is_dropped_gives_its_memory_back() {
    let rig = Rig::connected("[machine]\nvram = \"1 GiB\"");
    for _ in 0..3 {
        with_program(&rig, async |program| program.context.allocate(700 << 20).await);
        rig.run_for(1100);
    }
    assert_eq!(rig.report().violations, []);
}

#[test]
fn a_refused_address_is_an_illegal_one_and_only_bad_data_is_an_ecc_error() {
    for (fault, code) in [
        ("mmu-fault", Code::IllegalAddress),
        ("iommu-fault for=100ms", Code::IllegalAddress),
        ("ecc-error", Code::ECCUncorrectable),
    ] {
        let rig = Rig::connected("");
        let program = with_program(&rig, async |program| Ok(program));
        rig.inject(fault);
        let work = async move {
            let word = program.words(0).await?;
            program.run("mix", &[word, word]).await
        };
        let error = rig.wait(work).unwrap_err();
        assert_eq!((error.code, error.cause), (code, Some(Cause::DataCorruption)), "{fault}");
    }
}
