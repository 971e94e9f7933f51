// A native kernel for rooftune::fused_gemm. The first call of each kind goes on to the kernel in Python, which offers
// its packed launch as a rule for the later ones.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "fast_path.h"

namespace {

// It is never deleted, since compiled code can call the operator until the process ends.
class FusedPath {
  using Tensors = std::vector<at::Tensor>;
  using MaybeTensor = std::optional<at::Tensor>;

  struct Rule {
    PackedLaunch launch;
    std::atomic<uint64_t> *count = nullptr; // Null until Python has offered a launch.
    std::vector<std::pair<c10::DimVector, at::ScalarType>> outputs;
  };

public:
  static inline FusedPath *current;
  static inline thread_local Rule *pending; // For the call that Python is serving on this thread.

  static void install(c10::DispatchKey key) {
    current = new FusedPath(key);
    current->registry_.impl("fused_gemm", TORCH_FN(enter));
  }

  void offer(uint64_t route, PackedLaunch launch) {
    std::lock_guard lock(mutex_);
    *pending = {std::move(launch), &counts_[route], {}};
  }

  void forget() {
    std::lock_guard lock(mutex_);
    rules_.clear();
  }

  uint64_t count(uint64_t route) {
    std::lock_guard lock(mutex_);
    return counts_[route];
  }

private:
  explicit FusedPath(c10::DispatchKey key)
      : op_(c10::Dispatcher::singleton().findSchemaOrThrow("rooftune::fused_gemm", "")), python_(kernel_of(op_, key)),
        registry_(torch::Library::IMPL, "rooftune", key, __FILE__, __LINE__) {}

  static Tensors enter(c10::DispatchKeySet keys, std::string_view name, const at::Tensor &a, const at::Tensor &b,
                       const MaybeTensor &b2, at::TensorList operands, const MaybeTensor &ends) {
    Key key;
    key.add(std::hash<std::string_view>{}(name));
    key.add(b2.has_value() | ends.has_value() << 1);
    bool is_plain = operands.size() <= kMostOperands && describe(a, key) && describe(b, key);
    is_plain = is_plain && (!b2 || describe(*b2, key)) && (!ends || describe(*ends, key));
    for (const at::Tensor &operand : operands)
      is_plain = is_plain && describe(operand, key);
    if (const auto rule = is_plain ? current->rule_for(key) : nullptr)
      return serve(*rule, a, b, b2, operands, ends);

    Rule rule;
    const std::unique_ptr<Rule, void (*)(Rule *)> scope(&rule, [](Rule *) { pending = nullptr; });
    pending = is_plain ? &rule : nullptr;
    Tensors outputs = current->python_.call<Tensors, std::string_view, const at::Tensor &, const at::Tensor &,
                                            const MaybeTensor &, at::TensorList, const MaybeTensor &>(
        current->op_, keys, name, a, b, b2, operands, ends);
    if (rule.count)
      current->add(key, std::move(rule), outputs);
    return outputs;
  }

  static Tensors serve(const Rule &rule, const at::Tensor &a, const at::Tensor &b, const MaybeTensor &b2,
                       at::TensorList operands, const MaybeTensor &ends) {
    // As in gemm/nvidia/fused/launch.py. The kernels are column-major, so b is their A.
    c10::SmallVector<int64_t, 24> addresses = {address_of(b), address_of(a), address_of(b2 ? *b2 : b), 0, 0};
    for (const at::Tensor &operand : operands)
      addresses.push_back(address_of(operand));
    Tensors outputs;
    for (const auto &[shape, type] : rule.outputs)
      addresses.push_back(address_of(outputs.emplace_back(at::empty(shape, a.options().dtype(type)))));
    if (ends)
      addresses.push_back(address_of(*ends));
    rule.launch.run(a, addresses.data());
    ++*rule.count;
    return outputs;
  }

  std::shared_ptr<const Rule> rule_for(const Key &key) {
    std::lock_guard lock(mutex_);
    const auto found = rules_.find(key);
    return found == rules_.end() ? nullptr : found->second;
  }

  void add(const Key &key, Rule rule, const Tensors &outputs) {
    for (const at::Tensor &output : outputs)
      rule.outputs.emplace_back(c10::DimVector(output.sizes()), output.scalar_type());
    std::lock_guard lock(mutex_);
    if (rules_.size() >= kMostRules)
      rules_.clear();
    rules_[key] = std::make_shared<const Rule>(std::move(rule));
  }

  static constexpr size_t kMostOperands = 8; // MOST_OPERANDS of gemm/problem/epilogue.py.

  const c10::OperatorHandle op_;
  const c10::KernelFunction python_;
  torch::Library registry_;
  std::mutex mutex_;
  std::unordered_map<Key, std::shared_ptr<const Rule>, Hash> rules_;
  std::unordered_map<uint64_t, std::atomic<uint64_t>> counts_;
};

} // namespace
