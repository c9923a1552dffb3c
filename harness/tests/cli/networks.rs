//! cuDNN and NCCL among faults, threads and graphs.
#![cfg(target_os = "linux")]

use crate::{Desk, Ran, assert_in_order};

const PULL_GPU_1: &str = "[machine]\ngpus = 3\n\
    [[fault]]\nkind = 'link-drop'\ngpu = 1\non = 'download 2'\nfor = '100 ms'\n";

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("pull.toml", PULL_GPU_1).build_program("collectives");
    desk
}

impl Desk {
    #[track_caller]
    fn collect(&self, act: &str, options: &[&str]) -> Ran {
        let ran = self.egpusim(&[&["exec"], options, &["--", "./collectives", act]].concat());
        assert_eq!(ran.status, 0, "{}", ran.stderr);
        ran
    }
}

#[test]
fn an_all_reduce_is_right_from_one_thread_from_many_and_in_graphs() {
    let desk = desk();
    for (act, gpus) in [("twice", "4"), ("threads", "3"), ("graphs", "2")] {
        assert_eq!(desk.collect(act, &["--gpus", gpus]).stdout, "right\n", "{act}");
    }
}

#[test]
fn an_all_reduce_pays_for_the_links() {
    let desk = desk();
    let [cable, slot] = ["tb4", "pcie4x16"].map(|link| {
        let said = desk.collect("timed", &["--gpus", "2", "--link", link]).stdout;
        said.strip_prefix("right\n").unwrap().trim().parse::<f64>().unwrap()
    });
    // In GB/s. Every byte goes down and up a cable that carries less than 4.
    assert!((1.0..2.0).contains(&cable) && slot > 4.0 * cable, "{cable} and {slot}");
}

#[test]
fn a_lost_gpu_fails_every_rank_unless_it_is_recovered() {
    let desk = desk();
    for act in ["twice", "threads"] {
        let lost = desk.collect(act, &["--scenario", "pull.toml"]);
        assert_in_order(&lost.stdout, &["error"]);
        assert_in_order(&lost.stderr, &["unexpected-disconnect: on the GPU of rank 1"]);
        let options = ["--scenario", "pull.toml", "--recovery", "transparent"];
        assert_eq!(desk.collect(act, &options).stdout, "right\n");
    }
}

#[test]
fn an_abort_frees_a_waiting_stream_and_the_other_ranks_hear_of_it() {
    assert_eq!(desk().collect("abandon", &["--gpus", "2"]).stdout, "600 0 0 6 6\n");
}

#[test]
fn ranks_that_disagree_on_a_size_get_an_error_that_says_so() {
    let ran = desk().collect("disagree", &["--gpus", "2"]);
    assert_eq!(ran.stdout, "error 700\n");
    assert_in_order(&ran.stderr, &["ranks 0 and 1 disagree on a size"]);
}

#[test]
fn dropout_draws_the_same_masks_after_a_recovery() {
    let desk = Desk::new();
    desk.write("s.toml", "expect.findings = ['kernel-refused']\n[[fault]]\nkind = 'link-drop'\non = 'kernel dropout 8'\nfor = '100 ms'");
    let undisturbed = desk.run_program("cudnn_training", &[]);
    let options = ["--scenario", "s.toml", "--recovery", "transparent"];
    let recovered = desk.run_program("cudnn_training", &options);
    assert_eq!((recovered.status, recovered.stdout), (0, undisturbed.stdout));
    assert_in_order(&recovered.stderr, &["recovered from unexpected-disconnect"]);
}
