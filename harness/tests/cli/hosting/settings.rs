//! Stored settings lie under a scenario's keys and a command's options.

use super::Site;

#[test]
fn what_is_given_beats_what_is_stored_even_at_its_default() {
    let site = Site::empty("home");
    let stored = "version = 1\ndata_integrity = false\nthermal_limit = 80\nmax_retries = 7\n";
    site.desk.write("home/settings.toml", stored).write("s.toml", "policy.thermal_limit = 90");
    site.succeed(&["up", "--scenario", "s.toml", "--policy", "enable_data_integrity=true"]);
    let policy = site.attach().1.policy();
    assert_eq!(
        (policy.enable_data_integrity, policy.thermal_limit, policy.max_retry_count),
        (true, 90, 7)
    );
}

#[test]
fn a_clients_policy_goes_with_it_unless_it_is_to_be_kept() {
    let site = Site::up(&[]);
    for (is_kept, integrity_after) in [(false, true), (true, false)] {
        let (machine, gpu) = site.attach();
        let mut policy = gpu.policy();
        policy.enable_data_integrity = false;
        gpu.set_policy(policy);
        if is_kept {
            machine.keep_policies();
        }
        drop((machine, gpu));
        let (machine, gpu) = site.attach();
        // The machine has noticed the first client's end by the time that it answers the second.
        machine.block_on(gpu.packets());
        assert_eq!(gpu.policy().enable_data_integrity, integrity_after);
    }
}
