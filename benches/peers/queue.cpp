// SystemC's fastest kind of process, on the work that the event queue's benchmark does.
// Prints events a CPU second.
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <systemc>
#include <vector>

constexpr int PENDING = 1000;
constexpr long EVENTS = 5'000'000;
static long fired;
static uint64_t state = 1;

struct Timer : sc_core::sc_module {
  SC_HAS_PROCESS(Timer);
  explicit Timer(sc_core::sc_module_name name) : sc_module(name) { SC_METHOD(fire); }

  void fire() {
    if (++fired == EVENTS) sc_core::sc_stop();
    state = state * 6364136223846793005u + 1442695040888963407u;
    next_trigger(sc_core::sc_time::from_value(1 + (state >> 44)));
  }
};

int sc_main(int, char **) {
  for (int i = 0; i < PENDING; i++) new Timer(sc_core::sc_gen_unique_name("timer"));
  std::clock_t start = std::clock();
  sc_core::sc_start();
  std::printf("\n%f\n", fired / (double(std::clock() - start) / CLOCKS_PER_SEC));
  return 0;
}
