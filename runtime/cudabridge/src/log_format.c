/* The body of cb_log_write, which is variadic. log.rs exports it, and does all but the formatting. */
#include <stdarg.h>
#include <stdio.h>

int egpu_log_wants(int level, int category);
void egpu_log_take(int level, int category, const char *file, int line, const char *function,
                      const char *message);

__attribute__((visibility("hidden"))) void egpusim_log_format(int level, int category,
                                                              const char *file, int line,
                                                              const char *function,
                                                              const char *format, ...) {
    char message[2048] = ""; /* as in CBLogEntry */
    va_list arguments;
    if (!format || !egpu_log_wants(level, category)) return;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    egpu_log_take(level, category, file, line, function, message);
}
