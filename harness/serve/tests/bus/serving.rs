//! Requests on a healthy machine.

use crate::client::*;

#[test]
fn a_driver_finds_each_gpu_and_reaches_its_vram() {
    let served = Served::start("[machine]\ngpu = 'rtx3090'\ngpus = 2");
    let mut client = served.connect();
    let list = client.probe().unwrap();
    assert_eq!(Vec::from_iter(list.split('\n').map(|line| &line[line.len() - 2..])), [":0", ":1"]);
    assert_eq!(client.call(CFG_READ, 0, 2, 2), Ok([0x2204, 0]));
    assert_eq!(client.call(MAP_BAR, 1, 0, 0).unwrap()[1], 32 << 30);
    let bytes: Vec<u8> = (0..100_001u32).map(|index| (index % 251) as u8).collect();
    client.write(MMIO_WRITE, 1, (20 << 30) + 3, &bytes);
    assert_eq!(client.read(MMIO_READ, 1, (20 << 30) + 3, 100_001), bytes);
    served.finish();
}

#[test]
fn a_small_window_gives_a_small_bar1() {
    let served = Served::start("[machine]\nbar_window = '512 MiB'");
    assert_eq!(served.connect().call(MAP_BAR, 1, 0, 0).unwrap()[1], 256 << 20);
    served.finish();
}

#[test]
fn a_read_waits_for_the_hardware_and_more_polls_of_memory_change_nothing() {
    let digest_after = |polls| {
        let served = Served::start("");
        let mut client = served.connect();
        let (handle, pages) = client.map(5000).unwrap();
        assert_eq!(pages.len(), 16);
        client.run_fwsec();
        (0..polls).for_each(|_| drop(client.read(SYSMEM_READ, handle, 0, 8)));
        assert!(client.is_warm());
        served.finish().digest
    };
    assert_eq!(digest_after(1), digest_after(300));
}

#[test]
fn a_reset_and_a_driver_that_leaves_both_make_the_gpu_cold() {
    let served = Served::start("");
    let mut first = served.connect();
    first.run_fwsec();
    first.call(RESET, 0, 0, 0).unwrap();
    assert!(!first.is_warm());

    let (handle, _) = first.map(4096).unwrap();
    first.run_fwsec();
    assert!(first.is_warm());
    let mut second = served.connect();
    drop(first);
    assert!(!second.is_warm());
    assert!(second.call(SYSMEM_READ, handle, 0, 4).unwrap_err().contains("no handle"));
    served.finish();
}

#[test]
fn a_run_passes_only_if_a_driver_used_the_gpu_and_broke_no_rule() {
    let problems = |scenario, drive: fn(&mut Client)| {
        let served = Served::start(scenario);
        drive(&mut served.connect());
        Vec::from_iter(served.finish().problems.into_iter().map(|problem| problem.text)).join("; ")
    };
    assert_eq!(problems("", |client| assert!(!client.is_warm())), "");
    assert_eq!(
        problems("", |client| drop(client.call(MAP_BAR, 0, 0, 0))),
        "the program ran no GPU work"
    );
    let stray: fn(&mut Client) = |client| _ = client.register(0x4444);
    assert!(problems("", stray).contains("the model lacks something"));
    assert_eq!(problems("expect.findings = ['unsupported']", stray), "");
    let late = "fault = [{ kind = 'link-drop', at = '9 s', for = '1 s' }]";
    assert!(problems(late, |client| _ = client.is_warm()).contains("after the program had exited"));
}
