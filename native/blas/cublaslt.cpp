// cuBLASLt. The numbers are from cublasLt.h, which the build does without.
//
// Descriptors may lie on the stack and be copied, so only the library can say what they hold.
#include <algorithm>
#include <cstring>

#include "blas/cublas.h"
#include "blas/interned.h"
#include "blas/lt.h"

namespace rooftune::blas {
namespace {

enum LayoutAttribute { kType, kOrder, kRows, kColumns, kLd, kBatch, kStride };
enum ProductAttribute {
  kComputeType,
  kScaleType,
  kPointerMode,
  kTransposeA,
  kTransposeB,
  kEpilogue = 7,
  kBiasPointer,
  kBiasStride = 10,
  kBiasType = 26
};
enum Helper { kOfLayout, kOfProduct, kCreateLayout, kCreateProduct, kDestroyLayout, kDestroyProduct, kCheckAlgorithm };
constexpr int kMostAttributes = 128, kMostAlgorithms = 4096, kAlgorithmBytes = 64;

struct HeuristicResult {
  char algorithm[kAlgorithmBytes];
  size_t workspace_bytes;
  int state, rest[5];
};

using Getter = int(Pointer, int, void *, size_t, size_t *);

struct Reader {
  Getter *get;
  Pointer descriptor;
  bool &has_failed;

  template <class Value> Value read(int which) const {
    Value value = 0;
    size_t written;
    has_failed |= get(descriptor, which, &value, sizeof value, &written) != 0;
    return value;
  }
  int32_t narrow(int which) const { return read<int32_t>(which); }
  int64_t wide(int which) const { return read<int64_t>(which); }

  Layout layout() const {
    return {narrow(kType), narrow(kOrder), wide(kRows), wide(kColumns), wide(kLd), narrow(kBatch), wide(kStride)};
  }
};

// The attributes that this file does not read, of whichever version of the library is loaded, and their values in a
// new descriptor. A call that has set any of them asks for something that the kernels may not do.
class Defaults {
public:
  Defaults() = default;
  Defaults(Getter *get, Pointer fresh, std::initializer_list<int> understood) : get_(get) {
    for (int which = 0; which < kMostAttributes; ++which) {
      size_t size = 0;
      if (std::find(understood.begin(), understood.end(), which) == understood.end() &&
          get(fresh, which, nullptr, 0, &size) == 0)
        others_.push_back({which, size, value_of(fresh, which, size)});
    }
  }

  bool hold_in(Pointer descriptor) const {
    return get_ && std::all_of(others_.begin(), others_.end(), [&](const Other &other) {
             return other.value && value_of(descriptor, other.which, other.size) == other.value;
           });
  }

private:
  using Value = std::optional<std::array<uint64_t, 4>>;
  struct Other {
    int which;
    size_t size;
    Value value;
  };

  Value value_of(Pointer descriptor, int which, size_t size) const {
    Value::value_type value = {};
    size_t written;
    return size <= sizeof value && get_(descriptor, which, value.data(), size, &written) == 0 ? Value(value)
                                                                                              : std::nullopt;
  }

  Getter *get_ = nullptr;
  std::vector<Other> others_;
};

struct LibraryDefaults {
  Defaults layout, product;
};

Interned<1, LibraryDefaults> defaults_by_library;

// Asking the library for a size costs a call that is passed on more than all else. So sizes are remembered by the bytes
// of A's and D's cublasLtMatrixLayoutOpaque_t. A call that may be served is still read in full. The library leaves
// the last 8 of a layout's 64 bytes as it finds them.
constexpr size_t kLayoutBytes = 56, kMostSizes = 4096;
Interned<2 * kLayoutBytes / 8, Size> known_sizes;
std::atomic<unsigned> size_count;

struct Accepted {};
Interned<13, Accepted> accepted_algorithms;
std::atomic<unsigned> accepted_count;

class CublasLtCall final : public Call {
public:
  CublasLtCall(const Site &site, const MatmulArguments &given) : site_(site), given_(given) {}

  launch::Vendor vendor() const override { return launch::Vendor::nvidia; }

  std::optional<Size> size() const override {
    if (!given_.has_descriptors())
      return {};
    decltype(known_sizes)::Key key;
    memcpy(&key[0], given_.layout_a, kLayoutBytes), memcpy(&key[key.size() / 2], given_.layout_d, kLayoutBytes);
    const Size *known = known_sizes.find(key);
    return known ? *known : read_and_remember_size(key);
  }

  std::optional<Description> describe() const override {
    if (!is_readable())
      return {};
    bool has_failed = false;
    const auto layout = [&](Pointer descriptor) { return Reader{of_layout(), descriptor, has_failed}.layout(); };
    const Reader of = {of_product(), given_.product, has_failed};
    Product product = {cublas_sums(of.narrow(kComputeType)),
                       of.narrow(kScaleType),
                       of.narrow(kPointerMode),
                       of.narrow(kTransposeA),
                       of.narrow(kTransposeB),
                       of.narrow(kEpilogue)};
    if (product.epilogue & kBias)
      product.bias = of.read<Pointer>(kBiasPointer), product.bias_type = of.narrow(kBiasType),
      product.bias_stride = of.wide(kBiasStride);
    const Layout a = layout(given_.layout_a), b = layout(given_.layout_b), d = layout(given_.layout_d);
    const auto c = given_.layout_c == given_.layout_d ? d
                   : given_.layout_c                  ? std::optional(layout(given_.layout_c))
                                                      : std::nullopt;
    orders_ = (a.order != 0) | (b.order != 0) << 1 | (d.order != 0) << 2, ldc_ = c ? c->ld : 0;
    auto description = description_of(given_, product, a, b, c, d);
    if (description) {
      description->object(has_failed, "its descriptors cannot be read");
      description->object(product.epilogue & kSwish, "its epilogue");
    }
    return description;
  }

  const char *prepare(const launch::Entry &entry, Destination &destination) const override {
    const LibraryDefaults &defaults = library_defaults();
    bool is_plain = defaults.product.hold_in(given_.product);
    for (Pointer layout : {given_.layout_a, given_.layout_b, given_.layout_c, given_.layout_d})
      is_plain = is_plain && defaults.layout.hold_in(layout);
    if (!is_plain)
      return "it sets an attribute that the kernels lack";
    destination = given_.destination();
    return !given_.algorithm || accepts_algorithm(entry) ? nullptr : "cuBLASLt refuses its algorithm";
  }

private:
  // K is the side of A that is not D's rows, so the two layouts alone fix it.
  [[gnu::noinline]] std::optional<Size> read_and_remember_size(const decltype(known_sizes)::Key &key) const {
    if (!is_readable())
      return {};
    bool has_failed = false;
    const Layout a = Reader{of_layout(), given_.layout_a, has_failed}.layout();
    const Layout d = Reader{of_layout(), given_.layout_d, has_failed}.layout();
    const std::optional<Size> size = size_of(a.rows != d.rows, a, d);
    if (size && size_count < kMostSizes)
      ++size_count, known_sizes.add(key, [&](Size &known) { known = *size; });
    return size;
  }

  Getter *of_layout() const { return site_.helper<Getter>(kOfLayout, "cublasLtMatrixLayoutGetAttribute"); }
  Getter *of_product() const { return site_.helper<Getter>(kOfProduct, "cublasLtMatmulDescGetAttribute"); }
  bool is_readable() const { return given_.has_descriptors() && of_layout() && of_product(); }

  const LibraryDefaults &library_defaults() const {
    const int64_t library = reinterpret_cast<int64_t>(of_product());
    const LibraryDefaults *known = defaults_by_library.find({library});
    return known ? *known
                 : defaults_by_library.add({library}, [&](LibraryDefaults &defaults) { find_defaults(defaults); });
  }

  void find_defaults(LibraryDefaults &defaults) const {
    const auto create_layout =
        site_.helper<int(Pointer *, int, uint64_t, uint64_t, int64_t)>(kCreateLayout, "cublasLtMatrixLayoutCreate");
    const auto create_product = site_.helper<int(Pointer *, int, int)>(kCreateProduct, "cublasLtMatmulDescCreate");
    const auto destroy_layout = site_.helper<int(Pointer)>(kDestroyLayout, "cublasLtMatrixLayoutDestroy");
    const auto destroy_product = site_.helper<int(Pointer)>(kDestroyProduct, "cublasLtMatmulDescDestroy");
    if (Pointer fresh; create_layout && destroy_layout && create_layout(&fresh, ROOFTUNE_F32, 1, 1, 1) == 0) {
      defaults.layout = {of_layout(), fresh, {kType, kOrder, kRows, kColumns, kLd, kBatch, kStride}};
      destroy_layout(fresh);
    }
    if (Pointer fresh;
        create_product && destroy_product && create_product(&fresh, kCublasComputeF32, ROOFTUNE_F32) == 0) {
      defaults.product = {of_product(),
                          fresh,
                          {kComputeType, kScaleType, kPointerMode, kTransposeA, kTransposeB, kEpilogue, kBiasPointer,
                           kBiasStride, kBiasType}};
      destroy_product(fresh);
    }
  }

  // The kernel takes the place of any algorithm that would have run. With any other, the call must fail as it would.
  // Asking may cost as much as a launch, so a yes is remembered, with all that the entry does not already fix.
  bool accepts_algorithm(const launch::Entry &entry) const {
    decltype(accepted_algorithms)::Key key = {reinterpret_cast<int64_t>(&entry),
                                              reinterpret_cast<int64_t>(given_.handle), int64_t(given_.workspace_bytes),
                                              orders_, ldc_};
    memcpy(&key[5], given_.algorithm, kAlgorithmBytes);
    if (accepted_algorithms.find(key))
      return true;
    const bool accepts = ask_about_algorithm();
    if (accepts && accepted_count < kMostAlgorithms)
      ++accepted_count, accepted_algorithms.add(key, [](Accepted &) {});
    return accepts;
  }

  bool ask_about_algorithm() const {
    HeuristicResult result = {};
    const auto check = site_.helper<int(Pointer, Pointer, Pointer, Pointer, Pointer, Pointer, Pointer, void *)>(
        kCheckAlgorithm, "cublasLtMatmulAlgoCheck");
    return check &&
           check(given_.handle, given_.product, given_.layout_a, given_.layout_b, given_.layout_c, given_.layout_d,
                 given_.algorithm, &result) == 0 &&
           result.state == 0 && result.workspace_bytes <= given_.workspace_bytes;
  }

  const Site &site_;
  const MatmulArguments &given_;
  mutable int64_t orders_ = 0, ldc_ = 0; // As `describe` found them.
};

} // namespace

ROOFTUNE_INTERPOSE("libcublasLt", int, cublasLtMatmul, MATMUL, ,
                   intercept(site, CublasLtCall(site, {MATMUL(ROOFTUNE_NAMED, )}), kCublasExecutionFailed, vendor))

} // namespace rooftune::blas
