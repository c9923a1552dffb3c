// Thrust and CUB, which are ordinary kernels. Prints the name of each result that is wrong.
#include <algorithm>
#include <cub/device/device_histogram.cuh>
#include <numeric>
#include <stdio.h>
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <vector>

#define EXPECT(name, condition) if (!(condition)) wrong += puts(name)
struct Odd { __host__ __device__ bool operator()(int x) const { return x & 1; } };

int main() {
  std::vector<int> host(30000), sums(host.size());
  for (size_t i = 0; i < host.size(); i++) host[i] = i * 2654435761u % 1000;
  thrust::device_vector<int> data(host.begin(), host.end()), out(host.size()), bins(10);
  auto fetch = [](auto &from) { std::vector<int> to(from.size()); thrust::copy(from.begin(), from.end(), to.begin()); return to; };
  int wrong = 0;

  std::partial_sum(host.begin(), host.end(), sums.begin());
  EXPECT("reduce", thrust::reduce(data.begin(), data.end()) == sums.back());
  thrust::inclusive_scan(data.begin(), data.end(), out.begin());
  EXPECT("scan", fetch(out) == sums);
  auto end = thrust::copy_if(data.begin(), data.end(), out.begin(), Odd());
  EXPECT("select", end - out.begin() == std::count_if(host.begin(), host.end(), Odd()));

  size_t bytes = 0;
  auto histogram = [&](void *room) { cub::DeviceHistogram::HistogramEven(room, bytes, data.data().get(), bins.data().get(), 11, 0, 1000, (int)host.size()); };
  histogram(nullptr);
  histogram(thrust::device_vector<char>(bytes).data().get());
  EXPECT("histogram", bins[9] == std::count_if(host.begin(), host.end(), [](int x) { return x >= 900; }));

  thrust::sort(data.begin(), data.end());
  std::sort(host.begin(), host.end());
  EXPECT("sort", fetch(data) == host);
  return wrong > 0;
}
