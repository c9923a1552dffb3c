#include "cases.h"

static CBLogEntry last;
static volatile int heard;

static void on_entry(const CBLogEntry *entry, void *data) {
    last = *entry;
    heard++;
    if (data) egpu_get_state();
}

CASE(write_a_coloured_log) {
    CBLogConfig config = {CB_LOG_INFO, 1, 1, 1, 0, 1, "own", 0, 0};
    uint64_t total, dropped;
    OK(cb_log_init(&config));
    cb_log_set_callback(on_entry, NULL);
    cb_log_set_category_level(CB_LOG_CAT_USB4, CB_LOG_TRACE);
    CB_LOG_DEBUG(CB_LOG_CAT_EGPU, "filtered");
    CB_LOG_TRACE(CB_LOG_CAT_USB4, "%d lanes at %.1f", 2, 20.0);
    CHECK(heard == 1 && last.level == CB_LOG_TRACE && last.line == __LINE__ - 1);
    SAYS(last.message, "2 lanes at 20.0");
    CB_LOG_WARN(CB_LOG_CAT_EGPU, "%s", "too hot");
    cb_log_get_stats(&total, &dropped);
    CHECK(total == 2 && dropped == 0);
    SAYS(cb_log_level_name(CB_LOG_FATAL), "FATAL");
    SAYS(cb_log_category_name(CB_LOG_CAT_COUNT), "UNKNOWN");
    cb_log_shutdown();
}

CASE(rotate_across_a_second) {
    CBLogConfig config = {CB_LOG_INFO, 0, 1, 0, 1, 0, "own", 300, 2};
    OK(cb_log_init(&config));
    for (int line = 0; line < 40; line++) {
        if (line == 20) sleep(1);
        CB_LOG_INFO(CB_LOG_CAT_GENERAL, "line %d", line);
    }
    OK(cb_log_rotate());
    cb_log_shutdown();
    IS(cb_log_rotate(), -1);
}

CASE(the_drivers_entries_reach_a_callback_outside_the_machine) {
    OK(cb_log_init_default());
    cb_log_set_callback(on_entry, &last);
    OK(egpu_safety_init(NULL));
    OK(egpu_connect(-1));
    CHECK(heard >= 5 && last.category == CB_LOG_CAT_EGPU);
    CHECK(strstr(last.message, "connected"));
}
