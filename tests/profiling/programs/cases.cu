// Ways of launching kernels that a profiler must cope with: `cases NAME...` runs those named.
// Launches differ in their grids, so the count of warps shows whether each got its own counters.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <vector>

__device__ unsigned long long total;
static unsigned long long expected;

#define KERNEL(name)                                                                                                   \
  __global__ void name() {                                                                                             \
    if (threadIdx.x == 0)                                                                                              \
      atomicAdd(&total, 1);                                                                                            \
  }
KERNEL(plain)
KERNEL(threaded)
KERNEL(node)
KERNEL(side_node)
KERNEL(in_child)
KERNEL(ncclDevKernel_Pretend)

__global__ void add(int *value, int step) {
  if (threadIdx.x == 0 && blockIdx.x == 0)
    *value += step;
}

__global__ void fill(int *values, int count) {
  for (int index = blockIdx.x * blockDim.x + threadIdx.x; index < count; index += gridDim.x * blockDim.x)
    values[index] = index;
}

static void check(cudaError_t result) {
  if (result == cudaSuccess)
    return;
  fprintf(stderr, "cases: %s\n", cudaGetErrorString(result));
  exit(1);
}

static void launch(void (*kernel)(), int blocks, cudaStream_t stream = 0) {
  kernel<<<blocks, 64, 0, stream>>>();
  __atomic_fetch_add(&expected, blocks, __ATOMIC_RELAXED);
}

static cudaStream_t new_stream() {
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

static void verify() {
  unsigned long long found;
  check(cudaDeviceSynchronize());
  check(cudaMemcpyFromSymbol(&found, total, sizeof found));
  if (found != expected) {
    fprintf(stderr, "cases: %llu blocks ran, not %llu\n", found, expected);
    exit(1);
  }
}

static void threads() {
  std::vector<std::thread> workers;
  for (int worker = 0; worker < 4; ++worker)
    workers.emplace_back([worker] {
      cudaStream_t stream = worker ? new_stream() : cudaStreamPerThread;
      for (int round = 0; round < 3; ++round)
        launch(threaded, 100 + worker, stream);
    });
  for (std::thread &worker : workers)
    worker.join();
}

static void follow(cudaStream_t follower, cudaStream_t leader) {
  cudaEvent_t event;
  check(cudaEventCreate(&event));
  check(cudaEventRecord(event, leader));
  check(cudaStreamWaitEvent(follower, event));
}

static cudaGraph_t capture(int first, bool branches) {
  cudaStream_t main = new_stream(), side = branches ? new_stream() : main;
  cudaGraph_t graph;
  check(cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal));
  node<<<first, 64, 0, main>>>();
  follow(side, main);
  side_node<<<first + 1, 64, 0, side>>>();
  node<<<first + 2, 64, 0, main>>>();
  node<<<first + 3, 64, 0, main>>>();
  side_node<<<first + 4, 64, 0, side>>>();
  follow(main, side);
  node<<<first + 5, 64, 0, main>>>();
  check(cudaStreamEndCapture(main, &graph));
  return graph;
}

static void graphs(int first, bool branches) {
  cudaGraphExec_t executable;
  cudaGraphExecUpdateResultInfo result;
  check(cudaGraphInstantiate(&executable, capture(first, branches)));
  for (int round = 0; round < 3; ++round) {
    if (round == 2)
      check(cudaGraphExecUpdate(executable, capture(first += 10, branches), &result));
    check(cudaGraphLaunch(executable, 0));
    expected += 6 * first + 15;
  }
}

// Long enough for a bounded profile. Its last kernel comes when all others are only timed.
static void long_loop() {
  cudaGraphExec_t executable;
  check(cudaGraphInstantiate(&executable, capture(400, true)));
  for (int step = 0; step < 300; ++step) {
    for (int layer = 0; layer < 200; ++layer)
      launch(plain, 1 + layer % 10);
    check(cudaGraphLaunch(executable, 0));
    expected += 6 * 400 + 15;
    if (step >= 280)
      launch(threaded, 77);
  }
}

// One grid serves four sizes, which take about equally long.
static void sweep() {
  int *values;
  check(cudaMalloc(&values, sizeof(int) << 19));
  for (int count = 1 << 16; count <= 1 << 19; count *= 2)
    for (int round = 0; round < 2500; ++round)
      fill<<<256, 256>>>(values, count);
}

// Work that is no kernel must keep its place among the kernels, and a changed node must take effect.
static void mixed_graph() {
  int *value, *seen, step = 5;
  check(cudaMalloc(&value, sizeof(int)));
  check(cudaMallocHost(&seen, sizeof(int)));
  cudaStream_t stream = new_stream();
  cudaGraph_t graph;
  cudaGraphNode_t nodes[4];
  cudaGraphExec_t executable;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  check(cudaMemsetAsync(value, 0, sizeof(int), stream));
  add<<<14, 64, 0, stream>>>(value, step);
  check(cudaMemcpyAsync(seen, value, sizeof(int), cudaMemcpyDeviceToHost, stream));
  check(cudaLaunchHostFunc(stream, [](void *seen) { *static_cast<int *>(seen) *= 2; }, seen));
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&executable, graph));
  size_t count = 4;
  check(cudaGraphGetNodes(graph, nodes, &count));
  for (; step < 8; ++step) {
    void *arguments[] = {&value, &step};
    cudaKernelNodeParams changed{reinterpret_cast<void *>(add), dim3(10 + step), dim3(64), 0, arguments};
    if (step > 5)
      check(cudaGraphExecKernelNodeSetParams(executable, nodes[1], &changed));
    check(cudaGraphLaunch(executable, stream));
    check(cudaStreamSynchronize(stream));
    if (*seen != 2 * step)
      exit(1);
  }
}

// A graph that allocates cannot be taken apart.
static void allocating_graph() {
  cudaStream_t stream = new_stream();
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  void *memory;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  check(cudaMallocAsync(&memory, 1024, stream));
  launch(plain, 20, stream), launch(plain, 21, stream);
  check(cudaFreeAsync(memory, stream));
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&executable, graph));
  check(cudaGraphLaunch(executable, stream));
  launch(plain, 22);
}

static void child() {
  launch(plain, 7);
  if (pid_t pid = fork()) {
    int status;
    waitpid(pid, &status, 0);
    if (status)
      exit(1);
  } else {
    execl("/proc/self/exe", "cases", "in-child", nullptr);
    _exit(1);
  }
  launch(plain, 8);
}

// It must come first: a fork cannot use the GPU once its parent has.
static void worker() {
  if (fork() == 0)
    launch(in_child, 6), verify(), _exit(0);
  int status;
  if (wait(&status) < 0 || status)
    exit(1);
}

static void reset() {
  launch(plain, 9);
  verify();
  check(cudaDeviceReset());
  expected = 0;
  launch(plain, 10);
}

static void failed_launch() {
  plain<<<1, 4096>>>();
  if (cudaGetLastError() == cudaSuccess)
    exit(1);
  launch(plain, 11);
}

int main(int count, char **names) {
  const std::map<std::string, void (*)()> cases = {
      {"plain", [] { for (int blocks : {1, 2, 3, 3, 3}) launch(plain, blocks); }},
      {"threads", threads},
      {"long", long_loop},
      {"sweep", sweep},
      {"graph", [] { graphs(200, false); }},
      {"branches", [] { graphs(300, true); }},
      {"mixed-graph", mixed_graph},
      {"allocating-graph", allocating_graph},
      {"worker", worker},
      {"fault", [] { add<<<1, 64>>>(nullptr, 1), launch(plain, 23); }},
      {"child", child},
      {"in-child", [] { launch(in_child, 5); }},
      {"reset", reset},
      {"failed-launch", failed_launch},
      {"collective", [] { launch(ncclDevKernel_Pretend, 12), launch(plain, 13); }},
  };
  for (int name = 1; name < count; ++name)
    cases.at(names[name])();
  verify();
  puts("cases: correct");
}
