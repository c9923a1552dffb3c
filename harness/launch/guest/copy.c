// gpu-copy DEVICE BYTES SEED
//
// Fills a buffer, has nouveau move it to VRAM and back with the copy engine, and checks it.
// Before each step it prints the step's name and reads a line, so that the host can aim a fault.
// It exits with 0 if the data is right, 1 if it is wrong though every call succeeded, and 2 if a
// call failed.

#include <stddef.h>
#include <stdint.h>

#include "syscall.h"

enum { RIGHT, WRONG, FAILED };
enum { SYS_READ = 0, SYS_WRITE = 1, SYS_OPEN = 2, SYS_MMAP = 9, SYS_SIGACTION = 13 };
enum { SYS_IOCTL = 16, SYS_GETPID = 39, SYS_EXIT = 60 };
enum { EINTR = 4, EAGAIN = 11, SIGBUS = 7, SA_RESTORER = 0x04000000 };
enum { O_RDWR = 2, PROT_READ_WRITE = 3, MAP_SHARED = 1, PAGE_BYTES = 4096 };

// nouveau's user interface.
enum { CHANNEL_ALLOC = 0x42, GEM_NEW = 0x80, GEM_PUSHBUF = 0x81, GEM_CPU_PREP = 0x82 };
enum { VRAM = 2, HOST = 4, PREPARE_TO_WRITE = 4 };

struct channel {
    uint32_t engine[2], id, unused[19];
};

struct buffer {
    uint32_t handle, domains;
    uint64_t bytes, address, map_offset;
    uint32_t unused[4];
};

struct placement {
    uint64_t unused;
    uint32_t handle, read_domains, write_domains, valid_domains;
    uint64_t presumed[2];
};

struct push {
    uint64_t placement_index, offset, bytes;
};

struct submission {
    uint32_t channel, placement_count;
    struct placement *placements;
    uint32_t relocation_count, push_count;
    void *relocations;
    struct push *pushes;
    uint64_t unused[3];
};

static long device;
static const char *step = "start";

// A line is written whole, so that the kernel's log cannot split it.
static char line[256];
static size_t line_bytes;

static void add(const char *text) {
    while (*text && line_bytes < sizeof line - 1) line[line_bytes++] = *text++;
}

static void add_number(uint64_t number) {
    if (number >= 10) add_number(number / 10);
    add((char[]){(char)('0' + number % 10), 0});
}

static void print_line(int file) {
    line[line_bytes++] = '\n';
    syscall3(SYS_WRITE, file, (long)line, (long)line_bytes);
    line_bytes = 0;
}

static _Noreturn void leave(int status) {
    if (status != RIGHT) print_line(2);
    for (;;) syscall3(SYS_EXIT, status, 0, 0);
}

static long checked(const char *call, long result) {
    if (result >= 0) return result;
    add(call);
    add(" failed with error ");
    add_number((uint64_t)-result);
    add(" in the ");
    add(step);
    leave(FAILED);
}

static _Noreturn void lost_mapping(void) {
    add("an access to the buffer got SIGBUS in the ");
    add(step);
    leave(FAILED);
}

static _Noreturn void usage(void) {
    add("usage: gpu-copy DEVICE BYTES SEED");
    leave(FAILED);
}

static uint64_t parse(const char *text) {
    uint64_t number = 0;
    do {
        if (*text < '0' || *text > '9') usage();
        number = 10 * number + (uint64_t)(*text - '0');
    } while (*++text);
    return number;
}

static void begin(const char *name) {
    step = name;
    add(name);
    print_line(1);
    char byte = 0;
    while (syscall3(SYS_READ, 0, (long)&byte, 1) == 1 && byte != '\n') continue;
}

static void drm(const char *call, long number, void *argument, size_t bytes) {
    long request = 3L << 30 | (long)bytes << 16 | 'd' << 8 | number, result;
    do result = syscall3(SYS_IOCTL, device, request, (long)argument);
    while (result == -EINTR || result == -EAGAIN);
    checked(call, result);
}

#define DRM(call, argument) drm(#call, call, &(argument), sizeof(argument))

static struct buffer allocate(uint64_t bytes, uint32_t domains) {
    struct buffer buffer = {.domains = domains, .bytes = bytes};
    DRM(GEM_NEW, buffer);
    return buffer;
}

// The kernel moves a buffer to where a submission wants it. The commands are zeros: no-ops.
static void move(uint32_t channel, uint32_t commands, uint32_t buffer, uint32_t domain) {
    struct placement placements[] = {
        {.handle = commands, .read_domains = HOST, .valid_domains = HOST},
        {.handle = buffer, .read_domains = domain, .valid_domains = domain},
    };
    struct push push = {.bytes = 4};
    struct submission submission = {channel, 2, placements, .push_count = 1, .pushes = &push};
    DRM(GEM_PUSHBUF, submission);
    uint32_t wait[] = {buffer, PREPARE_TO_WRITE};
    DRM(GEM_CPU_PREP, wait);
}

// Odd, so no two words of a buffer are the same.
static const uint64_t STRIDE = 0x9e3779b97f4a7c15;

static void check(const uint64_t *words, uint64_t count, uint64_t expected) {
    for (uint64_t index = 0; index < count; index++, expected += STRIDE) {
        uint64_t difference = words[index] ^ expected;
        if (difference == 0) continue;
        add("every call succeeded, but byte ");
        add_number(8 * index + (uint64_t)__builtin_ctzll(difference) / 8);
        add(" came back wrong");
        leave(WRONG);
    }
}

__attribute__((used)) static _Noreturn void run(char **stack) {
    if ((long)stack[0] != 4) usage();
    uint64_t bytes = parse(stack[3]), count = (bytes + 7) / 8;
    // The process id keeps what an earlier run left in VRAM from passing.
    uint64_t first = parse(stack[4]) + ((uint64_t)syscall3(SYS_GETPID, 0, 0, 0) << 40);
    long action[] = {(long)lost_mapping, SA_RESTORER, (long)lost_mapping, 0};
    checked("sigaction", syscall6(SYS_SIGACTION, SIGBUS, (long)action, 0, 8, 0, 0));

    begin("allocation");
    device = checked("open", syscall3(SYS_OPEN, (long)stack[2], O_RDWR, 0));
    struct channel channel = {0};
    DRM(CHANNEL_ALLOC, channel);
    struct buffer commands = allocate(PAGE_BYTES, HOST), data = allocate(bytes, VRAM | HOST);
    // A buffer that may be in VRAM starts there.
    move(channel.id, commands.handle, data.handle, HOST);
    long mapping = syscall6(SYS_MMAP, 0, (long)data.bytes, PROT_READ_WRITE, MAP_SHARED, device,
                            (long)data.map_offset);
    uint64_t *words = (uint64_t *)checked("mmap", mapping);
    for (uint64_t index = 0; index < count; index++) words[index] = first + index * STRIDE;

    begin("upload");
    move(channel.id, commands.handle, data.handle, VRAM);
    // This takes and zeroes the pages that the data has left, so the download gets others.
    allocate(bytes, HOST);

    begin("download");
    move(channel.id, commands.handle, data.handle, HOST);
    check(words, count, first);
    leave(RIGHT);
}
