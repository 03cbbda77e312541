// libxsmm as a peer: one of its generated kernels, called for each matrix under OpenMP.
#include <libxsmm.h>

// Dense row-major C = A B, which is column-major C' = B' A'. Returns 0 if libxsmm has no kernel.
int xsmm_batch(int element_bytes, long batch, int m, int n, int k, const char* a, const char* b,
               char* c, int prefetch) {
  const int flags = LIBXSMM_GEMM_FLAG_BETA_0;
  const int strategy = prefetch ? LIBXSMM_GEMM_PREFETCH_AL2BL2_VIA_C : LIBXSMM_GEMM_PREFETCH_NONE;
  libxsmm_descriptor_blob blob;
  const libxsmm_gemm_descriptor* descriptor =
      element_bytes == 4
          ? libxsmm_sgemm_descriptor_init(&blob, n, m, k, n, k, n, 1, 0, flags, strategy)
          : libxsmm_dgemm_descriptor_init(&blob, n, m, k, n, k, n, 1, 0, flags, strategy);
  const libxsmm_xmmfunction kernel = libxsmm_xmmdispatch(descriptor);
  if (!kernel.xmm) return 0;

  const long a_step = (long)m * k * element_bytes, b_step = (long)k * n * element_bytes;
  const long c_step = (long)m * n * element_bytes;
#pragma omp parallel for schedule(static)
  for (long i = 0; i < batch; ++i) {
    kernel.xmm(b + i * b_step, a + i * a_step, c + i * c_step, b + (i + 1) * b_step,
               a + (i + 1) * a_step, c + (i + 1) * c_step);
  }
  return 1;
}
