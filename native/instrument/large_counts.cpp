#include "instrument/large_counts.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "instrument/communicators.h"

namespace rooftune::mpi {
namespace {

// These are the same in MPICH and Open MPI, except for MPI_ROOT, which is -3 in one and -4 in the other.
constexpr int kCountError = 2, kRootOfIntercommunicator = -3;

bool fits(int64_t count) { return count == int(count); }

} // namespace

// Nothing here has a destructor: an error handler may unwind this frame.
int call_with_ints(Call first_form, const char *counts, int communicator, ROOFTUNE_WORDS(Word)) {
  Word words[] = {a, b, c, d, e, f, g, h, i};
  const size_t arguments = strlen(counts);
  const Sides sides = strpbrk(counts, "NLR") ? sides_of(words[communicator]) : Sides{};
  const char *root = strchr(counts, 'r');
  const int root_rank = root ? int(words[root - counts]) : 0;
  const bool is_root = sides.is_inter ? root_rank <= kRootOfIntercommunicator : root_rank == sides.rank;

  int *arrays[std::size(words)] = {};
  bool all_fit = true;
  for (size_t place = 0; place < arguments; ++place) {
    const char kind = counts[place];
    all_fit &= kind != 'n' || fits(words[place]);
    if (!words[place] || !(kind == 'N' || kind == 'L' || (kind == 'R' && is_root)))
      continue;
    const auto *wide = reinterpret_cast<const int64_t *>(words[place]);
    const int length = kind == 'L' ? sides.here : sides.there;
    arrays[place] = static_cast<int *>(calloc(length + 1, sizeof(int)));
    all_fit &= arrays[place] && std::all_of(wide, wide + length, fits);
    if (all_fit)
      std::copy_n(wide, length, arrays[place]);
    words[place] = Word(arrays[place]);
  }
  const Word *w = words;
  const int result = all_fit ? first_form(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], j, k, l, m) : kCountError;
  std::for_each(std::begin(arrays), std::end(arrays), free);
  return result;
}

} // namespace rooftune::mpi
