// Prints `ready`, then each of the kernel's uevents as one line: `uevent`, and its KEY=VALUE words.

#include <stdint.h>

#include "syscall.h"

enum { SYS_READ = 0, SYS_WRITE = 1, SYS_SOCKET = 41, SYS_BIND = 49, SYS_SETSOCKOPT = 54 };
enum { AF_NETLINK = 16, SOCK_DGRAM = 2, NETLINK_KOBJECT_UEVENT = 15, FROM_THE_KERNEL = 1 };
enum { SOL_SOCKET = 1, SO_RCVBUFFORCE = 33 };

static char line[4096] = "uevent ";
enum { PREFIX_BYTES = sizeof "uevent " - 1 };

__attribute__((used)) static _Noreturn void run(void) {
    long socket = syscall3(SYS_SOCKET, AF_NETLINK, SOCK_DGRAM, NETLINK_KOBJECT_UEVENT);
    // Modules make hundreds at once, and the serial port is slow.
    int room = 16 << 20;
    syscall6(SYS_SETSOCKOPT, socket, SOL_SOCKET, SO_RCVBUFFORCE, (long)&room, sizeof room, 0);
    uint32_t address[] = {AF_NETLINK, 0, FROM_THE_KERNEL};
    syscall3(SYS_BIND, socket, (long)address, sizeof address);
    syscall3(SYS_WRITE, 1, (long)"ready\n", 6);
    for (;;) {
        char *words = line + PREFIX_BYTES;
        long bytes = syscall3(SYS_READ, socket, (long)words, sizeof line - PREFIX_BYTES);
        if (bytes <= 0) continue;
        for (long index = 0; index < bytes; index++)
            if (words[index] == 0 || words[index] == '\n') words[index] = ' ';
        words[bytes - 1] = '\n';
        syscall3(SYS_WRITE, 1, (long)line, PREFIX_BYTES + bytes);
    }
}
