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
