// The guest has no C library, so its programs make their own x86-64 system calls.

static inline long syscall6(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

static inline long syscall3(long number, long a, long b, long c) {
    return syscall6(number, a, b, c, 0, 0, 0);
}

// `run` gets the stack as the kernel left it: the count of arguments, then the arguments.
__asm__(".globl _start\n_start: mov %rsp, %rdi\n call run");
