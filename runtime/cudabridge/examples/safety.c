/* Connects under a policy of its own, prints each change of state, and resets the link. */
#include <cudabridge/cb_log.h>
#include <cudabridge/egpu_safety.h>
#include <stdio.h>

static void on_event(EGPUConnectionState state, EGPUError error, const char *message, void *unused) {
    (void)unused;
    printf("state %d: %s (%s)\n", (int)state, message, egpu_error_string(error));
}

int main(void) {
    EGPUSafetyPolicy policy = egpu_safety_default_policy();
    EGPUHealthMetrics health;
    EGPUDeviceInfo device;
    EGPUError error;

    policy.thermal_limit = 85;
    if (cb_log_init_default() != 0 || egpu_safety_init(&policy) != 0) return 1;
    egpu_set_event_callback(on_event, NULL);

    error = egpu_connect(-1);
    if (error == EGPU_ERR_NONE && egpu_get_device_info(&device) == 0 && egpu_get_health(&health) == 0) {
        printf("%s is at %d C and draws %d W\n", device.name, health.temperature, health.power_draw);
        error = egpu_reset_link();
    }
    if (error != EGPU_ERR_NONE) CB_LOG_ERROR(CB_LOG_CAT_GENERAL, "%s", egpu_error_string(error));

    egpu_safety_shutdown();
    cb_log_shutdown();
    return error != EGPU_ERR_NONE;
}
