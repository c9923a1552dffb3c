// foreground PROGRAM [ARGUMENT]...
//
// Runs a program that Ctrl-C can stop. The shell has its background jobs ignore that, for good.

#include "syscall.h"

enum { SYS_SIGACTION = 13, SYS_EXECVE = 59, SYS_EXIT = 60, SIGINT = 2, SIGQUIT = 3 };

__attribute__((used)) static _Noreturn void run(char **stack) {
    static const long DEFAULT_ACTION[4];
    syscall6(SYS_SIGACTION, SIGINT, (long)DEFAULT_ACTION, 0, 8, 0, 0);
    syscall6(SYS_SIGACTION, SIGQUIT, (long)DEFAULT_ACTION, 0, 8, 0, 0);
    char **words = stack + 2, **environment = stack + 2 + (long)stack[0];
    syscall3(SYS_EXECVE, (long)words[0], (long)words, (long)environment);
    for (;;) syscall3(SYS_EXIT, 127, 0, 0);
}
