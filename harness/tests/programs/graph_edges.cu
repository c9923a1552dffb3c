// What the CUDA runtime answers about graphs, capture, kernels and symbols. graph_edges.expected is this
// program's output on a real GPU.
#include "probe.h"
#include <cooperative_groups.h>

__managed__ int shared_counter = 5;
__device__ int cells[4] = {1, 2, 3, 4};
__global__ void triple(int *to) { *to *= 3; }
__global__ void bump() { shared_counter++; }
__global__ void __launch_bounds__(96) bounded(int *to) { __shared__ int cell[100]; cell[threadIdx.x] = 1; __syncthreads(); *to = cell[*to]; }
__global__ void together(int *to) { atomicAdd(to, 1); cooperative_groups::this_grid().sync(); atomicAdd(to + 1, *(volatile int *)to); }
__global__ void from_heap(int *to, int bytes) { int *block = (int *)malloc(bytes); *to = block != 0; free(block); }

typedef cudaGraphNode_t Node;
static size_t nodes(cudaGraph_t g) { size_t count = 99; cudaGraphGetNodes(g, 0, &count); return count; }
static size_t edges(cudaGraph_t g) { size_t count = 99; cudaGraphGetEdges(g, 0, 0, 0, &count); return count; }
static Node oldest(cudaGraph_t g) { Node node; size_t count = 1; cudaGraphGetRootNodes(g, &node, &count); return node; }
static int type(Node node) { cudaGraphNodeType kind; cudaGraphNodeGetType(node, &kind); return kind; }
static int status(cudaStream_t s) { cudaStreamCaptureStatus state; int error = cudaStreamIsCapturing(s, &state); return error ? error : state; }
static cudaKernelNodeParams one_thread(void *kernel, void **arguments) { return {kernel, 1, 1, 0, arguments, 0}; }
template <class Work> cudaGraph_t captured(Work work) {
  cudaStream_t s; cudaGraph_t g;
  cudaStreamCreate(&s), cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal), work(s), cudaStreamEndCapture(s, &g);
  return g;
}
#define CAPTURE(...) captured([&](cudaStream_t s) { __VA_ARGS__; })
#define BEGIN(stream) cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal)
#define TWO_STREAMS cudaStreamCreate(&s); cudaStreamCreate(&t); cudaEventCreate(&a); cudaEventCreate(&b)

int main(int argc, char **argv) {
  Node p, q, r;
  PROBE(capture_states, cudaStreamCreate(&s); SAY(status(s)); SAY(cudaStreamEndCapture(s, &g)); BEGIN(s); SAY(status(s)); SAY(BEGIN(s)); SAY(cudaStreamQuery(s)); SAY(status(s)); SAY(cudaStreamEndCapture(s, &g)); SAY(status(s)));
  PROBE(capture_on_default_stream, SAY(BEGIN(0)); SAY(BEGIN(cudaStreamPerThread)); SAY(cudaStreamEndCapture(cudaStreamPerThread, &g)); SAY(nodes(g)));
  PROBE(default_stream_during_capture, cudaStreamCreate(&s); BEGIN(s); SAY(status(0)); SAY(status(s)); SAY(cudaMemsetAsync(d, 0, 4, 0)); SAY(status(s)); SAY(cudaStreamEndCapture(s, &g)));
  PROBE(default_stream_beside_capture, cudaStreamCreateWithFlags(&s, cudaStreamNonBlocking); BEGIN(s); SAY(cudaMemsetAsync(d, 0, 4, 0)); SAY(cudaStreamEndCapture(s, &g)));
  PROBE(device_sync_during_capture, cudaStreamCreate(&s); BEGIN(s); SAY(cudaDeviceSynchronize()); SAY(cudaStreamEndCapture(s, &g)));
  PROBE(malloc_during_capture, cudaStreamCreate(&s); BEGIN(s); SAY(cudaMalloc(&e, 4)); SAY(cudaStreamEndCapture(s, &g)); cudaStreamBeginCapture(s, cudaStreamCaptureModeRelaxed); SAY(cudaMalloc(&e, 4)); SAY(cudaStreamEndCapture(s, &g)));
  PROBE(fork_and_join, TWO_STREAMS; BEGIN(s); add<<<1, 1, 0, s>>>(d, 1); cudaEventRecord(a, s); cudaStreamWaitEvent(t, a); SAY(status(t)); add<<<1, 1, 0, t>>>(d, 2); add<<<1, 1, 0, s>>>(d, 4); cudaEventRecord(b, t); cudaStreamWaitEvent(s, b); triple<<<1, 1, 0, s>>>(d); SAY(cudaStreamEndCapture(s, &g)); SAY(nodes(g)); SAY(edges(g)); cudaGraphInstantiate(&x, g); cudaGraphLaunch(x, t); SAY(first(d)));
  PROBE(unjoined_fork, TWO_STREAMS; BEGIN(s); cudaEventRecord(a, s); cudaStreamWaitEvent(t, a); store<<<1, 1, 0, t>>>(d); SAY(cudaStreamEndCapture(s, &g)); SAY(g == 0));
  PROBE(ended_on_the_wrong_stream, TWO_STREAMS; BEGIN(s); cudaEventRecord(a, s); cudaStreamWaitEvent(t, a); SAY(cudaStreamEndCapture(t, &g)); SAY(cudaStreamEndCapture(s, &g)));
  PROBE(two_captures_merge, TWO_STREAMS; BEGIN(s); BEGIN(t); cudaEventRecord(a, s); SAY(cudaStreamWaitEvent(t, a)); SAY(status(s)); SAY(status(t)));
  PROBE(wait_for_uncaptured_event, TWO_STREAMS; cudaEventRecord(a, t); BEGIN(s); SAY(cudaStreamWaitEvent(s, b)); SAY(cudaStreamWaitEvent(s, a)); SAY(cudaStreamEndCapture(s, &g)));
  PROBE(query_captured_event, TWO_STREAMS; BEGIN(s); cudaEventRecord(a, s); SAY(cudaEventQuery(a)); SAY(cudaStreamEndCapture(s, &g)));
  PROBE(node_types, cudaMallocHost(&e, 4); SAY(type(oldest(CAPTURE(store<<<1, 1, 0, s>>>(d))))); SAY(type(oldest(CAPTURE(cudaMemcpyAsync(e, d, 4, cudaMemcpyDefault, s))))); SAY(type(oldest(CAPTURE(cudaMemsetAsync(d, 0, 4, s))))); SAY(type(oldest(CAPTURE(cudaLaunchHostFunc(s, [](void *) {}, 0))))));
  PROBE(graph_launched_in_capture, cudaGraphInstantiate(&x, CAPTURE(store<<<1, 1, 0, s>>>(d))); cudaStreamCreate(&s); BEGIN(s); SAY(cudaGraphLaunch(x, s)); SAY(cudaStreamEndCapture(s, &g)));
  PROBE(pageable_copy_is_read_at_launch, h[0] = 1; cudaGraphInstantiate(&x, CAPTURE(cudaMemcpyAsync(d, h, 4, cudaMemcpyHostToDevice, s))); h[0] = 2; cudaGraphLaunch(x, 0); SAY(first(d)));
  PROBE(host_node_runs_each_time, cudaGraphInstantiate(&x, CAPTURE(cudaLaunchHostFunc(s, [](void *count) { ++*(int *)count; }, &n))); cudaGraphLaunch(x, 0); cudaGraphLaunch(x, 0); cudaDeviceSynchronize(); SAY(n));
  PROBE(building_edges, cudaGraphCreate(&g, 0); cudaGraphAddEmptyNode(&p, g, 0, 0); cudaGraphAddEmptyNode(&q, g, &p, 1); SAY(cudaGraphAddDependencies(g, &p, &q, 0, 1)); SAY(cudaGraphAddDependencies(g, &p, &p, 0, 1)); SAY(cudaGraphRemoveDependencies(g, &q, &p, 0, 1)); SAY(cudaGraphAddDependencies(g, &q, &p, 0, 1)); SAY(cudaGraphInstantiate(&x, g)); SAY(cudaGraphDestroyNode(p)); SAY(edges(g)); SAY(cudaGraphInstantiate(&x, g)));
  PROBE(foreign_dependency, cudaGraph_t other; cudaGraphCreate(&g, 0); cudaGraphCreate(&other, 0); cudaGraphAddEmptyNode(&p, other, 0, 0); SAY(cudaGraphAddEmptyNode(&q, g, &p, 1)); SAY(cudaGraphCreate(&g, 1)));
  PROBE(kernel_node_parameters, n = 2; void *values[] = {&d, &n}; auto call = one_thread((void *)add, values); cudaGraphCreate(&g, 0); cudaGraphAddKernelNode(&p, g, 0, 0, &call); cudaGraphInstantiate(&x, g); n = 10; cudaGraphLaunch(x, 0); SAY(first(d)); SAY(cudaGraphExecKernelNodeSetParams(x, p, &call)); cudaGraphLaunch(x, 0); SAY(first(d)); cudaGraphKernelNodeGetParams(p, &call); SAY(call.func == (void *)add); SAY(*(int *)call.kernelParams[1]));
  PROBE(disabled_node, g = CAPTURE(add<<<1, 1, 0, s>>>(d, 1); add<<<1, 1, 0, s>>>(d, 2)); cudaGraphInstantiate(&x, g); SAY(cudaGraphNodeSetEnabled(x, oldest(g), 0)); cudaGraphLaunch(x, 0); SAY(first(d)));
  PROBE(whole_graph_update, cudaGraphExecUpdateResultInfo info; cudaGraphInstantiate(&x, CAPTURE(add<<<1, 1, 0, s>>>(d, 1))); SAY(cudaGraphExecUpdate(x, CAPTURE(add<<<2, 1, 0, s>>>(d, 4)), &info)); cudaGraphLaunch(x, 0); SAY(first(d)); SAY(cudaGraphExecUpdate(x, CAPTURE(cudaMemsetAsync(d, 0, 4, s)), &info)); SAY(info.result); SAY(cudaGraphExecUpdate(x, CAPTURE(), &info)); SAY(info.result));
  PROBE(child_and_clone, cudaGraph_t inner = CAPTURE(add<<<1, 1, 0, s>>>(d, 2)), copy; cudaGraphCreate(&g, 0); cudaGraphAddChildGraphNode(&p, g, 0, 0, inner); cudaGraphAddChildGraphNode(&q, g, &p, 1, inner); cudaGraphDestroy(inner); cudaGraphClone(&copy, g); SAY(cudaGraphNodeFindInClone(&r, q, copy)); SAY(type(r)); cudaGraphDestroy(g); cudaGraphInstantiate(&x, copy); cudaGraphLaunch(x, 0); SAY(first(d)));
  PROBE(memset_and_copy_nodes, cudaMemsetParams fill = {d, 16, 0x0102, 2, 2, 2}; cudaGraphCreate(&g, 0); SAY(cudaGraphAddMemsetNode(&p, g, 0, 0, &fill)); SAY(cudaGraphAddMemcpyNode1D(&q, g, &p, 1, h, d, 32, cudaMemcpyDeviceToHost)); cudaGraphInstantiate(&x, g); cudaGraphLaunch(x, 0); cudaDeviceSynchronize(); SAY(h[0]); SAY(h[1]); SAY(h[4]));
  PROBE(function_attributes, cudaFuncAttributes f; SAY(cudaFuncGetAttributes(&f, bounded)); SAY(f.maxThreadsPerBlock); SAY(f.sharedSizeBytes); SAY(f.maxDynamicSharedSizeBytes); SAY(cudaFuncGetAttributes(&f, (void *)first)); SAY(cudaFuncSetAttribute(bounded, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 20)));
  PROBE(launch_of_no_kernel, SAY(cudaLaunchKernel((void *)first, 1, 1, 0, 0, 0)); SAY(cudaLaunchKernel((void *)0, 1, 1, 0, 0, 0)); SAY(cudaDeviceSynchronize()));
  PROBE(cooperative_launch, void *values[] = {&d}; SAY(cudaLaunchCooperativeKernel((void *)together, 4, 32, values)); SAY(first(d + 1)); SAY(cudaLaunchCooperativeKernel((void *)together, 1 << 20, 32, values)));
  PROBE(device_heap, SAY(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 16 << 20)); from_heap<<<1, 1>>>(d, 1 << 20); SAY(first(d)); from_heap<<<1, 1>>>(d, 64 << 20); SAY(first(d)); SAY(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 32 << 20)));
  PROBE(managed_variable, shared_counter += 10; bump<<<1, 2>>>(); cudaDeviceSynchronize(); SAY(shared_counter); SAY(cudaMemcpyFromSymbol(&n, shared_counter, 4)); SAY(n));
  PROBE(symbol_edges, size_t size; SAY(cudaGetSymbolSize(&size, cells)); SAY(size); cudaGetSymbolAddress((void **)&e, cells); SAY(first(e + 2)); SAY(cudaFree(e)); SAY(cudaMemcpyToSymbol(cells, h, 4, 0, cudaMemcpyDeviceToHost)); SAY(cudaMemcpyFromSymbol(h, cells, 8, 12)); SAY(cudaGetSymbolAddress((void **)&e, (void *)store)));
  PROBE(reset_reloads_variables, h[0] = 9; cudaMemcpyToSymbol(cells, h, 4); cudaDeviceReset(); SAY(cudaMemcpyFromSymbol(&n, cells, 4)); SAY(n));
  PROBE(properties_match_attributes, cudaDeviceProp c; cudaGetDeviceProperties(&c, 0); auto same = [](long value, cudaDeviceAttr which) { int other; cudaDeviceGetAttribute(&other, which, 0); SAY(value == other); }; same(c.major, cudaDevAttrComputeCapabilityMajor); same(c.multiProcessorCount, cudaDevAttrMultiProcessorCount); same(c.l2CacheSize, cudaDevAttrL2CacheSize); same(c.sharedMemPerBlockOptin, cudaDevAttrMaxSharedMemoryPerBlockOptin); SAY(c.maxGridSize[2]); SAY(c.reservedSharedMemPerBlock); SAY(c.memoryPoolsSupported); SAY(cudaGetDeviceProperties(&c, 99)));
}
