/* A descriptor is its attributes by number. An algorithm is one word: the workspace that it needs, or -1 if it is
 * invalid. */
#include "reference.h"

enum { INVALID = 7, NOT_SUPPORTED = 15, NEWER_ATTRIBUTE = 55 /* It doubles the result, as a later version's might. */ };

typedef struct {
  int64_t values[64];
  const char *sizes;
} Descriptor;
static const char LAYOUT[64] = {4, 4, 8, 8, 8, 4, 8, 8, 4};
static const char PRODUCT[64] = {4, 4, 4,        4,        4,        4,        4,
                                 4, 8, [10] = 8, [15] = 4, [17] = 8, 8, 8, 8, 8, [25] = 1, 4, [NEWER_ATTRIBUTE] = 4};

static int create(Descriptor **made, Descriptor content) { return *(*made = malloc(sizeof content)) = content, 0; }
static size_t size_of(Descriptor *descriptor, unsigned which) { return which < 64 ? descriptor->sizes[which] : 0; }

static int set(Descriptor *descriptor, int which, const void *value, size_t size) {
  if (!size || size != size_of(descriptor, which))
    return INVALID;
  return descriptor->values[which] = size == 1 ? *(int8_t *)value : size == 4 ? *(int32_t *)value : *(int64_t *)value, 0;
}

static int get(Descriptor *descriptor, int which, void *value, size_t size, size_t *written) {
  if (!(*written = size_of(descriptor, which)) || (size && size != *written))
    return INVALID;
  return size ? memcpy(value, descriptor->values + which, size), 0 : 0;
}

int cublasLtCreate(void **handle) { return *handle = malloc(1), 0; }
int cublasLtMatrixLayoutCreate(Descriptor **made, int type, int64_t rows, int64_t columns, int64_t ld) {
  return create(made, (Descriptor){{type, 0, rows, columns, ld, 1}, LAYOUT});
}
int cublasLtMatmulDescCreate(Descriptor **made, int compute, int scale) {
  return create(made, (Descriptor){{compute, scale, [6] = 2, 1, [26] = -1}, PRODUCT});
}
int cublasLtMatrixLayoutDestroy(void *descriptor) { return free(descriptor), 0; }
int cublasLtMatmulDescDestroy(void *descriptor) { return free(descriptor), 0; }
extern __typeof(set) cublasLtMatrixLayoutSetAttribute __attribute__((alias("set"))),
    cublasLtMatmulDescSetAttribute __attribute__((alias("set")));
extern __typeof(get) cublasLtMatrixLayoutGetAttribute __attribute__((alias("get"))),
    cublasLtMatmulDescGetAttribute __attribute__((alias("get")));

int cublasLtMatmulAlgoCheck(void *handle, void *product, void *a, void *b, void *c, void *d, const int64_t *algorithm,
                            int64_t *result) {
  return result[8] = *algorithm, *algorithm < 0 ? NOT_SUPPORTED : 0;
}

static Matrix matrix(const void *data, const Descriptor *layout) {
  const int64_t *v = layout->values;
  return (Matrix){data, v[0], v[1], v[2], v[3], v[4], v[5], v[6]};
}

static bool can_compute(int compute, int scale, int input) {
  if (input == F64 || input == C128)
    return scale == input && (compute == 70 || compute == 71);
  if (input == F16 && compute == 64)
    return scale == F16;
  return scale == (is_half(input) ? F32 : input) &&
         (compute == 68 || compute == 69 || (compute == 77 && !is_half(input)));
}

int cublasLtMatmul(void *handle, Descriptor *product, void *alpha, void *at_a, Descriptor *layout_a, void *at_b,
                   Descriptor *layout_b, void *beta, void *at_c, Descriptor *layout_c, void *at_d, Descriptor *layout_d,
                   const int64_t *algorithm, void *workspace, size_t workspace_bytes, void *stream) {
  ++stand_in_calls;
  if (!handle)
    return 1;
  if (!product || !alpha || !beta || !layout_a || !layout_b || !layout_c || !layout_d ||
      (algorithm && *algorithm > (int64_t)workspace_bytes))
    return INVALID;
  const int64_t *v = product->values;
  if (!at_c && is_known(v[1]) && load(beta, v[1], 0) == 0)
    at_c = beta; /* Any address but null, since it is not read. */
  const Matrix a = matrix(at_a, layout_a), b = matrix(at_b, layout_b), c = matrix(at_c, layout_c),
               d = matrix(at_d, layout_d);
  const bool knows_epilogue = v[7] == 1 || (v[7] && !(v[7] & ~(RELU | BIAS)) && !d.order);
  if (!go_together(&a, &b, &c, &d) || !can_compute(v[0], v[1], a.type) || !knows_epilogue || v[5] || v[17] ||
      (algorithm && *algorithm < 0))
    return NOT_SUPPORTED;
  const Product p = {v[3],
                     v[4],
                     load(alpha, v[1], 0) * (v[NEWER_ATTRIBUTE] ? 2 : 1),
                     load(beta, v[1], 0),
                     v[7],
                     v[26] < 0 ? d.type : v[26],
                     (void *)v[8],
                     v[10]};
  return fit(&p, &a, &b, &c, &d) ? multiply(&p, &a, &b, &c, &d), 0 : INVALID;
}
