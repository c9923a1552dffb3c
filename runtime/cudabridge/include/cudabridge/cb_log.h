/* The log, which the driver and the program share. Every function is thread-safe. */
#ifndef CUDABRIDGE_CB_LOG_H
#define CUDABRIDGE_CB_LOG_H

#include <stddef.h>
#include <stdint.h>
#include <time.h>
/* For struct timespec, which <time.h> hides in strict C99. */
#include <pthread.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum CBLogLevel {
    CB_LOG_TRACE = 0,
    CB_LOG_DEBUG = 1,
    CB_LOG_INFO = 2,
    CB_LOG_WARN = 3,
    CB_LOG_ERROR = 4,
    CB_LOG_FATAL = 5,
    CB_LOG_OFF = 6
} CBLogLevel;

typedef enum CBLogCategory {
    CB_LOG_CAT_GENERAL = 0,
    CB_LOG_CAT_DRIVER = 1,
    CB_LOG_CAT_EGPU = 2,
    CB_LOG_CAT_MEMORY = 3,
    CB_LOG_CAT_PCIE = 4,
    CB_LOG_CAT_USB4 = 5,
    CB_LOG_CAT_CUDA = 6,
    CB_LOG_CAT_CLI = 7,
    CB_LOG_CAT_PYTHON = 8,
    CB_LOG_CAT_COUNT = 9
} CBLogCategory;

typedef struct CBLogConfig {
    CBLogLevel min_level;
    int enable_console; /* warnings and worse, on standard error */
    int enable_file;
    int enable_color;      /* on the console */
    int enable_timestamp;  /* on the console */
    int enable_source_loc;
    char log_dir[512];     /* empty means the user's own folder */
    size_t max_file_size;  /* 0 means 10 MiB */
    int max_rotated_files; /* 0 means 5 */
} CBLogConfig;

typedef struct CBLogEntry {
    CBLogLevel level;
    CBLogCategory category;
    struct timespec timestamp; /* the wall clock */
    const char *file;
    int line;
    const char *func;
    char message[2048];
} CBLogEntry;

/* The entry lasts until the callback returns. */
typedef void (*CBLogCallback)(const CBLogEntry *entry, void *user_data);

/* These give 0, or -1. Nothing is logged before one of the first two. */
int cb_log_init(const CBLogConfig *config);
int cb_log_init_default(void);
int cb_log_rotate(void);

void cb_log_shutdown(void);
/* Returns once the callback has had every entry. The file is always up to date. */
void cb_log_flush(void);
/* Sets the level of every category. */
void cb_log_set_level(CBLogLevel level);
void cb_log_set_category_level(CBLogCategory category, CBLogLevel level);
void cb_log_set_callback(CBLogCallback callback, void *user_data);
/* Entries that passed the filters, and those of them that the file would not take. */
void cb_log_get_stats(uint64_t *total, uint64_t *dropped);
const char *cb_log_level_name(CBLogLevel level);
const char *cb_log_category_name(CBLogCategory category);

#ifdef __GNUC__
__attribute__((format(printf, 6, 7)))
#endif
void cb_log_write(CBLogLevel level, CBLogCategory category, const char *file, int line,
                  const char *func, const char *fmt, ...);

#ifdef __cplusplus
}
#endif

/* Each takes a category, a format and its arguments. Without brackets, the name is the level. */
#define CB_LOG_TRACE(category, ...) \
    cb_log_write(CB_LOG_TRACE, category, __FILE__, __LINE__, __func__, __VA_ARGS__)
#define CB_LOG_DEBUG(category, ...) \
    cb_log_write(CB_LOG_DEBUG, category, __FILE__, __LINE__, __func__, __VA_ARGS__)
#define CB_LOG_INFO(category, ...) \
    cb_log_write(CB_LOG_INFO, category, __FILE__, __LINE__, __func__, __VA_ARGS__)
#define CB_LOG_WARN(category, ...) \
    cb_log_write(CB_LOG_WARN, category, __FILE__, __LINE__, __func__, __VA_ARGS__)
#define CB_LOG_ERROR(category, ...) \
    cb_log_write(CB_LOG_ERROR, category, __FILE__, __LINE__, __func__, __VA_ARGS__)
#define CB_LOG_FATAL(category, ...) \
    cb_log_write(CB_LOG_FATAL, category, __FILE__, __LINE__, __func__, __VA_ARGS__)

#endif
