// Each call becomes a region whose detail is a JSON object with the columns of a shape list.
#include "trace/blas.h"

#include <cstring>
#include <map>
#include <tuple>

#include "trace/process.h"

namespace rooftune {
namespace {

using blas::Description;

bool reads_c(const Description &description) {
  const rooftune_gemm &gemm = description.gemm;
  return gemm.beta && launch::scalar_bytes(gemm.input) && !launch::is_zero(gemm.beta, gemm.input);
}

char letter_of(int operation, int type) {
  return operation == ROOFTUNE_OP_N ? 'N' : operation == ROOFTUNE_OP_C && launch::is_complex(type) ? 'C' : 'T';
}

// cuBLASLt's GELU is the approximation with tanh. Its other epilogues are gradients, or have a second output.
std::string activation_of(int epilogue) {
  switch (epilogue & ~(blas::kNoEpilogue | blas::kBias)) {
  case 0: return "";
  case blas::kRelu: return "relu";
  case blas::kGelu: return "gelu_tanh";
  case blas::kSwish: return "silu";
  default: return "epilogue " + std::to_string(epilogue);
  }
}

std::string json_of(const Description &description) {
  const rooftune_gemm &gemm = description.gemm;
  const bool has_bias = description.epilogue & blas::kBias, by_pointer = gemm.flags & ROOFTUNE_BY_POINTER;
  std::string json;
  const auto add_text = [&](const char *name, const std::string &text) {
    if (!text.empty())
      json += std::string(json.empty() ? "{\"" : ",\"") + name + "\":\"" + text + '"';
  };
  const auto add_number = [&](const char *name, int64_t number) {
    json += std::string(",\"") + name + "\":" + std::to_string(number);
  };
  add_text("dtype", gemm.flags & ROOFTUNE_TF32 ? "tf32" : type_name(gemm.input));
  add_text("out_dtype", type_name(gemm.output));
  add_text("trans_a", {letter_of(gemm.op_a, gemm.input)});
  add_text("trans_b", {letter_of(gemm.op_b, gemm.input)});
  add_text("bias", has_bias ? "yes" : "no");
  add_text("bias_type", gemm.bias.data && gemm.bias_type != gemm.output ? type_name(gemm.bias_type) : "");
  add_text("activation", activation_of(description.epilogue));
  add_text("b_dtype", description.type_b != gemm.input ? type_name(description.type_b) : "");
  add_text("pointers", by_pointer ? "yes" : "");
  add_number("m", gemm.m), add_number("n", gemm.n), add_number("k", gemm.k), add_number("batch", gemm.batch);
  add_number("lda", gemm.a.ld), add_number("ldb", gemm.b.ld), add_number("ldd", gemm.d.ld);
  if (gemm.batch > 1 && !by_pointer)
    add_number("stride_a", gemm.a.stride), add_number("stride_b", gemm.b.stride), add_number("stride_d", gemm.d.stride);
  if (!has_bias && reads_c(description)) // Beside a bias, a shape list would take it for the bias's own factor.
    add_number("beta", 1);
  return json + '}';
}

struct Texts {
  uint32_t name, shape;
};

// Formatting a shape costs as much as a launch, so each is formatted once.
Texts texts_of(Process &process, const char *name, const std::optional<Description> &description) {
  using Key = std::tuple<Process *, const char *, std::array<int64_t, 20>>;
  static std::mutex mutex;
  static auto &known = *new std::map<Key, Texts>; // Not destroyed: exit handlers may call cuBLAS too.
  const Description d = description.value_or(Description{});
  const rooftune_gemm &g = d.gemm;
  const Key key = {&process,
                   name,
                   {g.m,
                    g.n,
                    g.k,
                    g.batch,
                    g.op_a,
                    g.op_b,
                    d.epilogue,
                    g.input,
                    g.a.ld,
                    g.a.stride,
                    d.type_b,
                    g.b.ld,
                    g.b.stride,
                    g.output,
                    g.d.ld,
                    g.d.stride,
                    g.flags,
                    reads_c(d),
                    g.bias.data ? g.bias_type : -1,
                    description.has_value()}};
  std::lock_guard lock(mutex);
  auto [entry, is_new] = known.try_emplace(key);
  if (is_new)
    entry->second = {process.spool.text(name), process.spool.text(description ? json_of(d) : "")};
  return entry->second;
}

Regions::Key key_of(const char *function) { return {thread_id(), reinterpret_cast<uintptr_t>(function)}; }

[[gnu::noinline]] void open_region(Process &process, const char *function, const blas::Call &call) {
  const Texts texts = texts_of(process, function, call.describe());
  process.regions.open(key_of(function), RegionKind::blas, texts.name, texts.shape);
}

} // namespace

[[gnu::hot]] Process *open_blas_region(const char *function, const blas::Call &call) {
  Process *process = Process::started();
  if (!process || !process->windows.is_open())
    return nullptr;
  open_region(*process, function, call);
  return process;
}

void close_blas_region(Process &process, const char *function) { process.regions.close(key_of(function)); }

const char *type_name(int type) {
  constexpr int kE4m3 = 28;
  constexpr std::pair<int, const char *> names[] = {
      {ROOFTUNE_F32, "f32"}, {ROOFTUNE_F64, "f64"},   {ROOFTUNE_F16, "f16"},
      {ROOFTUNE_I8, "i8"},   {ROOFTUNE_C64, "c64"},   {ROOFTUNE_C128, "c128"},
      {ROOFTUNE_I32, "i32"}, {ROOFTUNE_BF16, "bf16"}, {kE4m3, "e4m3"}};
  for (auto [number, name] : names)
    if (number == type)
      return name;
  return "other";
}

} // namespace rooftune
