// Makes the loader take NVIDIA's libraries from LD_LIBRARY_PATH, where ours are, even for a program
// that has an RPATH to a toolkit or opens them by their paths. See rtld-audit(7). It has no C library.

enum { AS_ASKED_FOR = 1, FROM_RPATH = 4 };

static const char *const OFFERED[] = {NAMES 0};

// What follows `start` in `text`, if that starts with it.
static const char *after(const char *start, const char *text) {
  while (*start && *start == *text) start++, text++;
  return *start ? 0 : text;
}

static int is_offered(const char *name) {
  for (const char *const *offered = OFFERED; *offered; offered++) {
    const char *rest = after(*offered, name);
    if (rest && !*rest) return 1;
  }
  return 0;
}

unsigned la_version(unsigned newest) { return newest; }

const char *la_objsearch(const char *path, void *cookie, unsigned source) {
  const char *name = path;
  int is_in_wheel = 0;
  for (const char *at = path; *at; at++) {
    if (*at == '/') name = at + 1;
    is_in_wheel |= after("-packages/", at) != 0;
  }
  if (!is_offered(name)) return path;
  if (source == AS_ASKED_FOR) return name;
  // PyTorch cannot even be imported without every function of the math libraries that it came with.
  int keeps_own = is_in_wheel && !after("libcuda", name);
  return source == FROM_RPATH && !keeps_own ? 0 : path;
}
