// Makes the loader take NVIDIA's libraries from LD_LIBRARY_PATH, where ours are, even for a program
// that has an RPATH to a toolkit or opens them by their paths. See rtld-audit(7). It has no C library.

enum { AS_ASKED_FOR = 1, FROM_RPATH = 4 };

static const char *const OFFERED[] = {NAMES 0};

static int is_offered(const char *name) {
  for (const char *const *offered = OFFERED; *offered; offered++) {
    const char *a = name, *b = *offered;
    while (*a && *a == *b) a++, b++;
    if (*a == *b) return 1;
  }
  return 0;
}

unsigned la_version(unsigned newest) { return newest; }

const char *la_objsearch(const char *path, void *cookie, unsigned source) {
  const char *name = path;
  for (const char *at = path; *at; at++)
    if (*at == '/') name = at + 1;
  if (!is_offered(name)) return path;
  return source == AS_ASKED_FOR ? name : source == FROM_RPATH ? 0 : path;
}
