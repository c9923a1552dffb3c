#include <dlfcn.h>

#include "cases.h"

static const char COUNTER[] =
    ".version 8.0\n.target sm_80\n.address_size 64\n"
    ".visible .entry count(.param .u64 word) {\n"
    "  .reg .b64 %at; ld.param.u64 %at, [word]; red.global.add.u32 [%at], 1;\n"
    "}\n";

void is(long long actual, long long expected, const char *what, const char *file, int line) {
    if (actual == expected) return;
    printf("%s:%d: %s is %lld, not %lld\n", file, line, what, actual, expected);
    exit(1);
}

void inject(const char *kind, const char *first, const char *second) {
    const char *(*call)(unsigned, const char *, const char **, size_t) = dlsym(RTLD_DEFAULT, "egpusimInject");
    const char *settings[] = {first, second};
    const char *refusal = call(0, kind, settings, !!first + !!second);
    if (refusal) puts(refusal);
    CHECK(!refusal);
}

void pass_seconds(double seconds) {
    const char *(*call)(double) = dlsym(RTLD_DEFAULT, "egpusimSleep");
    CHECK(!call(seconds));
}

cbFunction_t load_counter(void) {
    cbModule_t module;
    cbFunction_t function;
    OK(cbModuleLoadData(&module, COUNTER));
    OK(cbModuleGetFunction(&function, module, "count"));
    return function;
}

cbError_t count(cbFunction_t counter, void *word, cbStream_t stream) {
    return cbLaunchKernel(counter, (dim3){1, 1, 1}, (dim3){1, 1, 1}, (void *[]){&word}, 0, stream);
}

int main(int arguments, char **words) {
    void (*run)(void) = arguments == 2 ? dlsym(RTLD_DEFAULT, words[1]) : NULL;
    CHECK(run);
    setvbuf(stdout, NULL, _IOLBF, 0);
    run();
    return 0;
}
