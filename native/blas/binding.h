// How a program's calls reach this library, and how they go on to the vendor's.
//
// A program that is linked to the vendor's library finds our exported function first, whatever version its symbol asks
// for. One that opens the library and asks dlsym, as CuPy and JAX do, is given a second function: see dlsym.cpp.
#pragma once

#include <atomic>
#include <cstdint>

#include "trace/interpose.h"

namespace rooftune::blas {

using Pointer = const void *;
using Stride = long long;

struct Function {
  const char *name, *library; // The library's file name, up to its first dot.
  std::atomic<void *> from_dlsym{}; // The vendor's function, as dlsym first found it.
};

enum class Caller { program, pytorch, vendor };

// One place in the program that calls one function.
struct Site {
  const Function *function;
  void *original; // The function that it would have reached, or null.
  Caller caller;

  template <class Result, class... Arguments> Result pass_on(Arguments... arguments) const {
    constexpr int kNotInitialized = 1; // For rocBLAS, an invalid handle.
    return original ? reinterpret_cast<Result (*)(Arguments...)>(original)(arguments...) : Result(kNotInitialized);
  }

  // Another function of the same library, or null. Each name has its own `slot`, below kHelpers.
  template <class Signature> Signature *helper(int slot, const char *name) const {
    void *known = helpers_[slot].load(std::memory_order_relaxed);
    return reinterpret_cast<Signature *>(known ? known : find_helper(slot, name));
  }

  static constexpr int kHelpers = 8;
  void *find_helper(int slot, const char *name) const;
  void *return_address_;
  mutable std::atomic<void *> helpers_[kHelpers];
};

const Site &site_of(const Function &function, void *return_address, bool through_dlsym);

// The dlsym that this library stands in front of.
void *next_dlsym(void *handle, const char *name);

struct Registration { // It lets dlsym hand out `wrapper`.
  Registration(Function &function, void *wrapper);
  Function &function;
  void *wrapper;
  const Registration *next;
};

} // namespace rooftune::blas

#define ROOFTUNE_DECLARED(type, name) type name
#define ROOFTUNE_NAMED(type, name) name

// Defines one of the vendor's functions. `PARAMETERS(P, Variant)` lists its parameters as P(type, name). The last
// argument is the expression that it returns, in which `site` is the caller's site and `vendor()` passes the call on.
#define ROOFTUNE_INTERPOSE(library, Result, name, PARAMETERS, Variant, ...)                                            \
  static Function name##_function = {#name, library};                                                                  \
  [[gnu::always_inline]] static inline Result name##_at(const Site &site, PARAMETERS(ROOFTUNE_DECLARED, Variant)) {    \
    const auto vendor = [&] { return site.pass_on<Result>(PARAMETERS(ROOFTUNE_NAMED, Variant)); };                     \
    return __VA_ARGS__;                                                                                                \
  }                                                                                                                    \
  ROOFTUNE_EXPORT Result name(PARAMETERS(ROOFTUNE_DECLARED, Variant)) {                                                \
    return name##_at(site_of(name##_function, __builtin_return_address(0), false),                                     \
                     PARAMETERS(ROOFTUNE_NAMED, Variant));                                                             \
  }                                                                                                                    \
  static Result name##_through_dlsym(PARAMETERS(ROOFTUNE_DECLARED, Variant)) {                                         \
    return name##_at(site_of(name##_function, __builtin_return_address(0), true),                                      \
                     PARAMETERS(ROOFTUNE_NAMED, Variant));                                                             \
  }                                                                                                                    \
  static const Registration name##_registration(name##_function, reinterpret_cast<void *>(name##_through_dlsym));
