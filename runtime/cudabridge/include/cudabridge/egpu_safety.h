/* The safety manager, which connects the eGPU, watches its health and recovers it. */
#ifndef CUDABRIDGE_EGPU_SAFETY_H
#define CUDABRIDGE_EGPU_SAFETY_H

#include <stddef.h>
#include <stdint.h>
#include <time.h>
/* For struct timespec, which <time.h> hides in strict C99. */
#include <pthread.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum EGPUConnectionState {
    EGPU_STATE_DISCONNECTED = 0,
    EGPU_STATE_DETECTING = 1,
    EGPU_STATE_AUTHENTICATING = 2,
    EGPU_STATE_TUNNEL_SETUP = 3,
    EGPU_STATE_INITIALIZING = 4,
    EGPU_STATE_CONNECTED = 5,
    EGPU_STATE_DEGRADED = 6,
    EGPU_STATE_ERROR = 7,
    EGPU_STATE_RECOVERING = 8,
    EGPU_STATE_SAFE_DISCONNECT = 9,
    EGPU_STATE_FORCE_DISCONNECT = 10
} EGPUConnectionState;

typedef enum EGPUError {
    EGPU_ERR_NONE = 0,
    EGPU_ERR_DEVICE_NOT_FOUND = 1,
    EGPU_ERR_INCOMPATIBLE_DEVICE = 2,
    EGPU_ERR_AUTH_FAILED = 3,
    EGPU_ERR_TUNNEL_FAILED = 4,
    EGPU_ERR_BANDWIDTH_LOW = 5,
    EGPU_ERR_POWER_INSUFFICIENT = 6,
    EGPU_ERR_LINK_UNSTABLE = 7,
    EGPU_ERR_TIMEOUT = 8,
    EGPU_ERR_GPU_INIT_FAILED = 9,
    EGPU_ERR_DATA_CORRUPTION = 10,
    EGPU_ERR_UNEXPECTED_DISCONNECT = 11,
    EGPU_ERR_THERMAL_SHUTDOWN = 12,
    EGPU_ERR_DRIVER_MISMATCH = 13,
    EGPU_ERR_RECOVERY_FAILED = 14
} EGPUError;

typedef enum EGPUConnectionType {
    EGPU_CONN_USB4 = 0,
    EGPU_CONN_THUNDERBOLT3 = 1,
    EGPU_CONN_THUNDERBOLT4 = 2,
    EGPU_CONN_UNKNOWN = 3
} EGPUConnectionType;

/* Start from egpu_safety_default_policy(). No field may be negative. */
typedef struct EGPUSafetyPolicy {
    int max_retry_count;
    int retry_delay_ms;
    int heartbeat_interval_ms; /* 0 means the default */
    int heartbeat_timeout_ms;  /* 0 means the default */
    float error_rate_threshold;
    int thermal_limit; /* degrees Celsius */
    int enable_auto_recovery;
    int enable_data_integrity;
    int force_disconnect_on_incompatible;
    int safe_disconnect_timeout_ms;
} EGPUSafetyPolicy;

typedef struct EGPUHealthMetrics {
    float link_error_rate; /* 0 to 1 */
    float bandwidth_util;  /* 0 to 1 */
    int temperature;       /* degrees Celsius */
    int power_draw;        /* watts */
    uint64_t packets_sent;
    uint64_t packets_received;
    uint64_t errors_corrected;
    uint64_t errors_uncorrected;
    uint32_t retransmissions;
    struct timespec last_heartbeat; /* simulated time since power-on */
} EGPUHealthMetrics;

typedef struct EGPUDeviceInfo {
    uint16_t vendor_id;
    uint16_t device_id;
    char name[256];
    char serial[64];
    EGPUConnectionType conn_type;
    uint32_t max_bandwidth_mbps;
    int power_budget_watts;
    int is_compatible;
    char incompatible_reason[256];
} EGPUDeviceInfo;

/* Called at each change of state, in order, on any thread. It may call any function here. */
typedef void (*EGPUEventCallback)(EGPUConnectionState state, EGPUError error, const char *message,
                                  void *user_data);

/* These give 0, or -1. A null policy leaves the machine's own in force. */
int egpu_safety_init(const EGPUSafetyPolicy *policy);
int egpu_get_health(EGPUHealthMetrics *metrics);
int egpu_get_device_info(EGPUDeviceInfo *info);
int egpu_start_monitoring(void);

/* These give 1 for a pass, or 0. */
int egpu_check_compatibility(const EGPUDeviceInfo *info);
int egpu_verify_system_requirements(void);
int egpu_verify_data_integrity(const void *data, size_t size, uint32_t expected_crc);

/* An index of -1 means the first device. */
EGPUError egpu_connect(int device_index);
EGPUError egpu_safe_disconnect(void);
EGPUError egpu_force_disconnect(const char *reason);
/* All three lose what the GPU held. */
EGPUError egpu_try_recovery(void);
EGPUError egpu_reset_link(void);
EGPUError egpu_hard_reset(void);
EGPUError egpu_get_last_error(void);

/* Disconnects safely first, unless other programs were using the GPU before egpu_safety_init. */
void egpu_safety_shutdown(void);
void egpu_stop_monitoring(void);
void egpu_set_event_callback(EGPUEventCallback callback, void *user_data);

EGPUSafetyPolicy egpu_safety_default_policy(void);
EGPUConnectionState egpu_get_state(void);
const char *egpu_error_string(EGPUError error);
/* IEEE CRC-32. */
uint32_t egpu_compute_crc32(const void *data, size_t size);

#ifdef __cplusplus
}
#endif

#endif
