//! Several GPUs, and several address spaces on one.

use egpusim_cuda::{Context, DevicePtr};
use egpusim_driver::{Cause, State};

use crate::rig::Rig;

fn stored(rig: &Rig, context: &Context, data: &'static [u8]) -> DevicePtr {
    let context = context.clone();
    let store = async move {
        let address = context.allocate(data.len() as u64).await?;
        context.upload(address, data).await.map(|()| address)
    };
    rig.wait(store).unwrap()
}

fn fetched(rig: &Rig, context: &Context, address: DevicePtr) -> egpusim_cuda::Result<Vec<u8>> {
    let context = context.clone();
    rig.wait(async move { context.download(address, 4).await })
}

#[test]
fn one_gpu_works_on_in_two_address_spaces_while_the_other_recovers() {
    let rig = Rig::connected("[machine]\ngpus = 2");
    let (doomed, first, second) = (rig.context(0), rig.context(1), rig.context(1));
    let lost = stored(&rig, &doomed, b"lost");
    let kept = stored(&rig, &first, b"kept");

    rig.inject("link-drop for=2s");
    rig.until(State::Recovering);
    let fresh = stored(&rig, &second, b"more");
    assert_eq!(fetched(&rig, &first, kept).unwrap(), b"kept");
    assert_eq!(fetched(&rig, &second, fresh).unwrap(), b"more");
    assert_eq!(rig.status().0, State::Recovering);

    rig.until(State::Connected);
    assert_eq!(fetched(&rig, &doomed, lost).unwrap_err().cause, Some(Cause::UnexpectedDisconnect));
    let renewed = rig.context(0);
    assert_eq!(fetched(&rig, &renewed, stored(&rig, &renewed, b"back")).unwrap(), b"back");
    assert_eq!(rig.shipped.gpu(1).status().boots, 1);
    assert_eq!(rig.report().violations, []);
}

#[test]
fn a_kernel_cannot_reach_another_address_space_and_harms_only_its_own() {
    const SCRIBBLE: &str = ".version 8.0\n.target sm_86\n.address_size 64
        .visible .entry scribble(.param .u64 target) {
            .reg .b64 address;
            ld.param.u64 address, [target];
            st.global.u32 [address], 0;
            ret;
        }";
    let rig = Rig::connected("");
    let (owner, intruder) = (rig.context(0), rig.context(0));
    let secret = stored(&rig, &owner, b"mine");

    let error = rig.wait(async move {
        let kernel = intruder.load_module(&[SCRIBBLE]).await?.function("scribble")?;
        let shape = egpusim_cuda::Shape { grid: [1; 3], block: [1; 3], shared_bytes: 0 };
        intruder
            .launch(&intruder.default_stream(), &kernel, shape, &secret.0.to_le_bytes())
            .await?;
        intruder.synchronize().await
    });

    assert_eq!(error.unwrap_err().code, egpusim_cuda::Code::IllegalAddress);
    assert_eq!(fetched(&rig, &owner, secret).unwrap(), b"mine");
    assert_eq!(rig.gpu().status().boots, 1);
}
