// hipBLASLt. The numbers are from hipblaslt.h and hipblas-common.h, from ROCm 6 on.
//
// It cannot be asked for a layout's sizes, a compute type or several of the scales. So descriptors are followed from
// their creation, and one that was not seen whole is not understood.
#include <pthread.h>

#include <cstring>

#include "blas/lt.h"

namespace rooftune::blas {
namespace {

enum LayoutAttribute { kBatch, kStride, kType, kOrder, kRows, kColumns, kLd };
enum ProductAttribute {
  kTransposeA,
  kTransposeB,
  kEpilogue,
  kBiasPointer,
  kBiasType,
  kScaleA,
  kScaleB,
  kLastScalePointer = 9,
  kPointerMode = 13
};
enum ComputeType { kComputeF32 = 2, kComputeFastTf32 = 6, kComputeF64 = 7 };
constexpr int kExecutionFailed = 5, kOperationNone = 111, kInvalidType = 255;

template <class Content> struct Followed {
  Content content;
  bool is_plain = true; // Whether every attribute that was set is one that `content` holds.
};

struct Descriptors {
  std::mutex mutex;
  std::unordered_map<Pointer, Followed<Layout>> layouts;
  std::unordered_map<Pointer, Followed<Product>> products;
};

Descriptors &descriptors() {
  static Descriptors &all = []() -> Descriptors & { // Not destroyed: exit handlers may call BLAS too.
    const auto unlock = [] { descriptors().mutex.unlock(); };
    pthread_atfork([] { descriptors().mutex.lock(); }, unlock, unlock);
    return *new Descriptors;
  }();
  return all;
}

struct Setting {
  Pointer value;
  size_t size;

  // hipBLASLt takes a longer buffer too, and reads its start.
  template <class Stored, class Field> bool store(Field &field) const {
    Stored stored;
    return size >= sizeof stored && (memcpy(&stored, value, sizeof stored), field = stored, true);
  }
  bool store_operation(int &op) const { return store<int32_t>(op) && (op = unsigned(op) - kOperationNone, true); }
};

bool apply(Layout &layout, int which, Setting setting) {
  switch (which) {
  case kBatch: return setting.store<int32_t>(layout.batch);
  case kStride: return setting.store<int64_t>(layout.stride);
  case kType: return setting.store<int32_t>(layout.type);
  case kOrder: return setting.store<int32_t>(layout.order);
  case kRows: return setting.store<int64_t>(layout.rows);
  case kColumns: return setting.store<int64_t>(layout.columns);
  case kLd: return setting.store<int64_t>(layout.ld);
  default: return false;
  }
}

bool apply(Product &product, int which, Setting setting) {
  Pointer scale;
  switch (which) {
  case kTransposeA: return setting.store_operation(product.op_a);
  case kTransposeB: return setting.store_operation(product.op_b);
  case kEpilogue: return setting.store<int32_t>(product.epilogue);
  case kBiasPointer: return setting.store<Pointer>(product.bias);
  case kBiasType: return setting.store<int32_t>(product.bias_type);
  case kPointerMode: return setting.store<int32_t>(product.pointer_mode);
  default: return kScaleA <= which && which <= kLastScalePointer && setting.store<Pointer>(scale) && !scale;
  }
}

template <class Map, class Content>
int created(Map &map, const Pointer *descriptor, const Content &content, int status) {
  std::lock_guard lock(descriptors().mutex);
  if (status == 0)
    map[*descriptor] = {content};
  return status;
}

// A setting that the library refused may have been stored all the same.
template <class Map> int changed(Map &map, Pointer descriptor, int which, Setting setting, int status) {
  std::lock_guard lock(descriptors().mutex);
  if (const auto found = map.find(descriptor); found != map.end())
    found->second.is_plain &= status == 0 && apply(found->second.content, which, setting);
  return status;
}

template <class Map> void forget(Map &map, Pointer descriptor) {
  std::lock_guard lock(descriptors().mutex);
  map.erase(descriptor);
}

Sums sums_of(int compute) {
  switch (compute) {
  case kComputeF32: return Sums::f32;
  case kComputeF64: return Sums::f64;
  case kComputeFastTf32: return Sums::tf32;
  default: return Sums::other;
  }
}

class HipblasLtCall final : public Call {
public:
  HipblasLtCall(const Site &site, const MatmulArguments &given) : site_(site), given_(given) {
    Descriptors &all = descriptors();
    const auto copy = [&](const auto &map, Pointer descriptor, auto &content) {
      if (const auto found = map.find(descriptor); found != map.end())
        content = found->second.content, is_plain_ &= found->second.is_plain;
    };
    std::lock_guard lock(all.mutex);
    copy(all.products, given.product, product_);
    copy(all.layouts, given.layout_a, a_), copy(all.layouts, given.layout_b, b_);
    copy(all.layouts, given.layout_c, c_), copy(all.layouts, given.layout_d, d_);
  }

  launch::Vendor vendor() const override { return launch::Vendor::amd; }
  std::optional<Size> size() const override { return is_known() ? size_of(product_->op_a, *a_, *d_) : std::nullopt; }

  std::optional<Description> describe() const override {
    if (!is_known())
      return {};
    Product product = *product_;
    product.bias_type = product.bias_type == kInvalidType ? kTypeOfD : product.bias_type;
    auto description = description_of(given_, product, *a_, *b_, c_, *d_);
    description->object(!is_plain_, "it sets an attribute that the kernels lack");
    description->object(!given_.c, "a null pointer");
    description->object(c_ && !c_->ld, "a leading dimension is too small");
    // Without a stated type, a bias has that of D in some versions, and that of the sums in others.
    const bool is_vague = product.bias_type == kTypeOfD && d_->type != product.scale_type;
    description->object(product.epilogue & kBias && is_vague, "its bias has no stated type");
    return description;
  }

  // hipblaslt_ext::copyMatmul overwrites a descriptor unseen.
  const char *prepare(const launch::Entry &, Destination &destination) const override {
    destination = given_.destination();
    const bool agrees = holds<int32_t>(kTransposeA, product_->op_a + kOperationNone) &&
                        holds<int32_t>(kTransposeB, product_->op_b + kOperationNone) &&
                        holds<int32_t>(kEpilogue, product_->epilogue) && holds<Pointer>(kBiasPointer, product_->bias) &&
                        holds<Pointer>(kScaleA, nullptr) && holds<Pointer>(kScaleB, nullptr);
    return agrees ? nullptr : "its descriptors cannot be read";
  }

private:
  // hipblasLtMatmul does not honour a layout's order in every version.
  bool is_known() const { return product_ && a_ && b_ && d_ && !a_->order && !b_->order && !d_->order; }

  // Older versions cannot be asked for all of these.
  template <class Value> bool holds(int which, Value expected) const {
    const auto get = site_.helper<int(Pointer, int, void *, size_t, size_t *)>(0, "hipblasLtMatmulDescGetAttribute");
    Value value = {};
    size_t written;
    return !get || get(given_.product, which, &value, sizeof value, &written) != 0 || value == expected;
  }

  const Site &site_;
  const MatmulArguments &given_;
  std::optional<Product> product_;
  std::optional<Layout> a_, b_, c_, d_;
  bool is_plain_ = true;
};

} // namespace

#define HIPBLASLT(...) ROOFTUNE_INTERPOSE("libhipblaslt", int, __VA_ARGS__)
#define NEW_LAYOUT(P, Unused)                                                                                          \
  P(Pointer *, descriptor), P(int, type), P(int64_t, rows), P(int64_t, columns), P(int64_t, ld)
#define NEW_PRODUCT(P, Unused) P(Pointer *, descriptor), P(int, compute), P(int, scale_type)
#define SETTING(P, Unused) P(Pointer, descriptor), P(int, which), P(Pointer, value), P(size_t, size)
#define DESCRIPTOR(P, Unused) P(Pointer, descriptor)

HIPBLASLT(hipblasLtMatrixLayoutCreate, NEW_LAYOUT, ,
          created(descriptors().layouts, descriptor, Layout{type, kColumnMajor, rows, columns, ld}, vendor()))
HIPBLASLT(hipblasLtMatmulDescCreate, NEW_PRODUCT, ,
          created(descriptors().products, descriptor, Product{sums_of(compute), scale_type}, vendor()))
HIPBLASLT(hipblasLtMatrixLayoutSetAttribute, SETTING, ,
          changed(descriptors().layouts, descriptor, which, {value, size}, vendor()))
HIPBLASLT(hipblasLtMatmulDescSetAttribute, SETTING, ,
          changed(descriptors().products, descriptor, which, {value, size}, vendor()))
HIPBLASLT(hipblasLtMatrixLayoutDestroy, DESCRIPTOR, , forget(descriptors().layouts, descriptor), vendor())
HIPBLASLT(hipblasLtMatmulDescDestroy, DESCRIPTOR, , forget(descriptors().products, descriptor), vendor())
HIPBLASLT(hipblasLtMatmul, MATMUL, ,
          intercept(site, HipblasLtCall(site, {MATMUL(ROOFTUNE_NAMED, )}), kExecutionFailed, vendor))

} // namespace rooftune::blas
