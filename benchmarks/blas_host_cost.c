/* For blas_host_cost.py. Each argument is a size, MxNxK, in bf16 TN. It prints the host's nanoseconds for one call as
 * the program makes it and straight to the vendor's function, in alternating rounds. With no GPU the handles are null,
 * so that the vendor's functions return at once. */
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef void *P;
typedef int GemmEx(P, int, int, int, int, int, P, P, int, int, P, int, int, P, P, int, int, int, int);
typedef int Matmul(P, P, P, P, P, P, P, P, P, P, P, P, P, P, size_t, P);
GemmEx cublasGemmEx;
Matmul cublasLtMatmul;
int cublasCreate_v2(P *), cublasSetWorkspace_v2(P, P, size_t), cublasLtCreate(P *),
    cublasLtMatmulDescCreate(P *, int, int), cublasLtMatmulDescSetAttribute(P, int, P, size_t),
    cublasLtMatrixLayoutCreate(P *, int, uint64_t, uint64_t, int64_t), cublasLtMatmulPreferenceCreate(P *),
    cublasLtMatmulPreferenceSetAttribute(P, int, P, size_t),
    cublasLtMatmulAlgoGetHeuristic(P, P, P, P, P, P, P, int, P, int *);

enum {
  BF16 = 14,
  COMPUTE_32F = 68,
  PAGE = 4096,
  ROUNDS = 201,
  CALLS = 100,
  BYTES = 32 << 20
}; /* So few calls never fill the queue. */

static P handle, lt_handle, product, layouts[3], arrays[4], algorithm;
static int m, n, k, (*synchronize)(void);
static float one = 1, zero;

static void by_handle(void *function) {
  ((GemmEx *)function)(handle, 1, 0, m, n, k, &one, arrays[0], BF16, k, arrays[1], BF16, k, &zero, arrays[2], BF16, m,
                       COMPUTE_32F, -1);
}

static void by_descriptors(void *function) {
  ((Matmul *)function)(lt_handle, product, &one, arrays[0], layouts[0], arrays[1], layouts[1], &zero, arrays[2],
                       layouts[2], arrays[2], layouts[2], algorithm, arrays[3], BYTES, NULL);
}

static double now(void) {
  struct timespec time;
  return clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time), time.tv_sec * 1e9 + time.tv_nsec;
}

static int compare(const void *one, const void *other) {
  return (*(double *)one > *(double *)other) - (*(double *)one < *(double *)other);
}

/* A call's time depends on where its stack lies in a page, and the two sides call the vendor from different depths. */
__attribute__((noinline)) static double time_at_random_depth(void (*call)(void *), void *function) {
  *(volatile char *)alloca(1 + rand() % PAGE) = 0;
  const double start = (handle && synchronize(), now());
  for (int count = 0; count < CALLS; ++count)
    call(function);
  return (now() - start) / CALLS;
}

static double median(double *values) { return qsort(values, ROUNDS, sizeof(double), compare), values[ROUNDS / 2]; }

/* The host's speed drifts, so each round gives a difference of its own. */
static void measure(const char *size, const char *name, const char *version, void *linked, void (*call)(void *)) {
  void *sides[] = {linked, dlvsym(dlopen(version, RTLD_LAZY), name, version)};
  double vendor[ROUNDS], more[ROUNDS];
  for (int round = 0; round < ROUNDS; ++round) {
    double times[2];
    for (int turn = round; turn < round + 2; ++turn)
      times[turn % 2] = time_at_random_depth(call, sides[turn % 2]);
    vendor[round] = times[1], more[round] = times[0] - times[1];
  }
  printf("%s %s %f %f\n", size, name, median(vendor) + median(more), median(vendor));
}

/* As PyTorch and XLA do, it asks for the algorithm beforehand. */
static void describe(void) {
  static uint64_t result[16];
  P preference;
  int found = 0;
  cublasLtMatrixLayoutCreate(layouts, BF16, k, m, k), cublasLtMatrixLayoutCreate(layouts + 1, BF16, k, n, k);
  cublasLtMatrixLayoutCreate(layouts + 2, BF16, m, n, m);
  cublasLtMatmulPreferenceCreate(&preference),
      cublasLtMatmulPreferenceSetAttribute(preference, 1, &(uint64_t){BYTES}, 8);
  if (handle)
    cublasLtMatmulAlgoGetHeuristic(lt_handle, product, layouts[0], layouts[1], layouts[2], layouts[2], preference, 1,
                                   result, &found);
  algorithm = found ? result : NULL;
}

int main(int count, char **words) {
  if (cublasCreate_v2(&handle) || cublasLtCreate(&lt_handle))
    handle = lt_handle = NULL;
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
  synchronize = handle ? dlsym(driver, "cuCtxSynchronize") : NULL;
  for (int i = 0; i < 4; ++i)
    if (!handle || ((int (*)(P *, size_t))dlsym(driver, "cuMemAlloc_v2"))(arrays + i, BYTES))
      arrays[i] = aligned_alloc(256, BYTES);
  cublasSetWorkspace_v2(handle, arrays[3], BYTES);
  cublasLtMatmulDescCreate(&product, COMPUTE_32F, 0), cublasLtMatmulDescSetAttribute(product, 3, &(int){1}, 4);
  for (int i = 1; i < count && sscanf(words[i], "%dx%dx%d", &m, &n, &k) == 3; ++i) {
    describe();
    measure(words[i], "cublasGemmEx", "libcublas.so." MAJOR, cublasGemmEx, by_handle);
    measure(words[i], "cublasLtMatmul", "libcublasLt.so." MAJOR, cublasLtMatmul, by_descriptors);
  }
}
