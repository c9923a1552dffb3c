#include "cases.h"

static char states[256], reason[64];
static volatile EGPUError last_failure;

/* It calls back in, which would hang if the manager held a lock. */
static void on_event(EGPUConnectionState state, EGPUError error, const char *message, void *data) {
    EGPUHealthMetrics health;
    CHECK(data == states && egpu_get_health(&health) == 0);
    if (error) last_failure = error;
    if (state == EGPU_STATE_FORCE_DISCONNECT) snprintf(reason, sizeof reason, "%s", message);
    sprintf(states + strlen(states), " %d", (int)state);
}

static void connect_under(EGPUSafetyPolicy policy) {
    OK(egpu_safety_init(&policy));
    egpu_set_event_callback(on_event, states);
    OK(egpu_connect(-1));
}

CASE(each_step_is_an_event_and_a_callback_may_call_back_in) {
    IS(egpu_connect(-1), EGPU_ERR_DEVICE_NOT_FOUND);
    IS(egpu_start_monitoring(), -1);
    connect_under(egpu_safety_default_policy());
    SAYS(states, " 1 2 3 4 5");
    IS(egpu_connect(4), EGPU_ERR_DEVICE_NOT_FOUND);
    OK(egpu_reset_link());
    OK(last_failure);
    OK(egpu_force_disconnect("smoke"));
    SAYS(reason, "smoke");
    OK(egpu_connect(0));
    egpu_safety_shutdown();
    SAYS(states, " 1 2 3 4 5 8 5 10 0 1 2 3 4 5 9 0");
}

CASE(the_checks_need_no_connection) {
    EGPUDeviceInfo device = {.vendor_id = 0x10DE, .power_budget_watts = 75, .max_bandwidth_mbps = 10};
    EGPUSafetyPolicy policy = egpu_safety_default_policy();
    CHECK(policy.max_retry_count == 3 && policy.error_rate_threshold == 0.01f && policy.thermal_limit == 90);
    IS(policy.safe_disconnect_timeout_ms, 10000);
    IS(egpu_check_compatibility(&device), 1);
    device.power_budget_watts = 74;
    IS(egpu_check_compatibility(&device), 0);
    IS(egpu_compute_crc32("123456789", 9), 0xCBF43926);
    IS(egpu_verify_data_integrity("123456780", 9, 0xCBF43926), 0);
    IS(egpu_verify_system_requirements(), 1);
    SAYS(egpu_error_string(EGPU_ERR_THERMAL_SHUTDOWN), "Thermal limit exceeded");
    SAYS(egpu_error_string((EGPUError)15), "Unknown error");
    policy.retry_delay_ms = -1;
    IS(egpu_safety_init(&policy), -1);
    OK(egpu_safety_init(NULL));
    IS(egpu_get_state(), EGPU_STATE_DISCONNECTED);
    IS(egpu_get_device_info(&device), -1);
}

CASE(heat_disconnects_a_sleeping_program_only_while_it_monitors) {
    EGPUSafetyPolicy policy = egpu_safety_default_policy();
    policy.heartbeat_interval_ms = 20;
    connect_under(policy);
    egpu_stop_monitoring();
    inject("thermal-trip", NULL, NULL);
    pass_seconds(1);
    IS(egpu_get_state(), EGPU_STATE_CONNECTED);
    OK(egpu_start_monitoring());
    EVENTUALLY(strcmp(states, " 1 2 3 4 5 7 10 0") == 0);
    IS(egpu_get_last_error(), EGPU_ERR_THERMAL_SHUTDOWN);
}

CASE(a_hang_is_recovered_after_the_heartbeat_timeout) {
    EGPUSafetyPolicy policy = egpu_safety_default_policy();
    policy.heartbeat_timeout_ms = 30000;
    connect_under(policy);
    inject("gpu-hang", NULL, NULL);
    pass_seconds(10);
    egpu_set_event_callback(on_event, states);
    SAYS(states, " 1 2 3 4 5");
    pass_seconds(30);
    EVENTUALLY(strcmp(states, " 1 2 3 4 5 7 8 5") == 0);
    IS(last_failure, EGPU_ERR_TIMEOUT);
}

CASE(a_safe_disconnect_waits_for_work_only_as_long_as_the_policy_says) {
    EGPUSafetyPolicy policy = egpu_safety_default_policy();
    EGPUHealthMetrics health;
    void *word;
    policy.safe_disconnect_timeout_ms = 2500;
    policy.heartbeat_timeout_ms = 60000;
    connect_under(policy);
    OK(cbInit());
    cbFunction_t counter = load_counter();
    OK(cbMalloc(&word, 4));
    inject("gpu-hang", NULL, NULL);
    OK(count(counter, word, NULL));
    OK(egpu_get_health(&health));
    time_t began = health.last_heartbeat.tv_sec;
    egpu_safe_disconnect();
    IS(egpu_get_state(), EGPU_STATE_DISCONNECTED);
    OK(egpu_get_health(&health));
    CHECK(health.last_heartbeat.tv_sec - began >= 2 && health.last_heartbeat.tv_sec - began < 10);
}

static void set_integrity(int enable_data_integrity) {
    EGPUSafetyPolicy policy = egpu_safety_default_policy();
    policy.enable_data_integrity = enable_data_integrity;
    connect_under(policy);
}

static int survives_corruption(void) {
    static char sent[65536], received[65536];
    void *memory;
    OK(cbInit());
    OK(cbMalloc(&memory, sizeof sent));
    inject("silent-corruption", NULL, NULL);
    OK(cbMemcpy(memory, sent, sizeof sent, CB_MEMCPY_HOST_TO_DEVICE));
    OK(cbMemcpy(received, memory, sizeof sent, CB_MEMCPY_DEVICE_TO_HOST));
    return memcmp(sent, received, sizeof sent) == 0;
}

CASE(the_integrity_switch_decides_whether_corruption_is_caught) {
    set_integrity(1);
    CHECK(survives_corruption());
    set_integrity(0);
    CHECK(!survives_corruption());
}

CASE(leave_integrity_off) { set_integrity(0); }

CASE(survive_corruption) { CHECK(survives_corruption()); }

CASE(a_degraded_link_returns_to_connected_by_itself) {
    connect_under(egpu_safety_default_policy());
    inject("lane-loss", "for=3s", NULL);
    pass_seconds(6);
    EVENTUALLY(strcmp(states, " 1 2 3 4 5 6 5") == 0);
}

CASE(recovery_fails_with_no_device) {
    OK(egpu_safety_init(NULL));
    IS(egpu_try_recovery(), EGPU_ERR_DEVICE_NOT_FOUND);
    IS(egpu_hard_reset(), EGPU_ERR_DEVICE_NOT_FOUND);
    OK(egpu_connect(-1));
    inject("link-drop", NULL, NULL);
    IS(egpu_try_recovery(), EGPU_ERR_RECOVERY_FAILED);
    IS(egpu_get_state(), EGPU_STATE_DISCONNECTED);
}
