// The instructions of sm_80 that the multistage, direct and DMMA kernels share.

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Returns once all but the last PENDING stages have arrived, and every warp has come here.
template <int PENDING> INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
  __syncthreads();
}

INLINE void mma(f64 (&sum)[4], f64 x_upper, f64 x_lower, f64 y) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(sum[0]), "+d"(sum[1]), "+d"(sum[2]), "+d"(sum[3]) : "d"(x_upper), "d"(x_lower), "d"(y));
#else
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sum[i]), "+d"(sum[i + 1]) : "d"(i ? x_lower : x_upper), "d"(y));
  }
#endif
}
