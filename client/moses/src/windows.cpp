// Score windows of words. A likelihood model takes off the hidden units' sum without the last word,
// adds hashed n-gram weights, and caps each window's log probability at 0.
#include <cstdlib>

#include "rows.h"

namespace rbmlm {
namespace {

// One window's hidden units in double precision, whatever the weights.
template <class Rows>
[[gnu::noinline]] double Float64SoftplusSum(const Tables& tables, const std::size_t* cells, std::size_t span,
                       const Context* context) {
  double total = 0;
  for (std::size_t unit = 0; unit < tables.hidden; ++unit) {
    double x = tables.bias[unit];
    for (std::size_t position = 0; position < span; ++position) x += Rows::Weight(tables, cells[position], unit);
    for (std::size_t position = 0; context && position < kSourceWindow; ++position)
      x += Rows::Weight(*tables.source, context->words[position] * kSourceWindow + position, unit);
    total += std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
  }
  return total;
}

// The hashed n-gram weights of one window. docs/model.md gives the hash. The entries are seldom in the
// processor's cache, so they are prefetched before the window's rows are used, and read after.
class NgramWeights {
 public:
  [[gnu::always_inline]] NgramWeights(const Tables& tables, const Word* last) {
    constexpr std::uint64_t kAnyWord = 1;
    std::uint64_t key = 0;
    for (std::size_t back = 1; back < tables.direct_order; ++back) {
      key = (key ^ (tables.ids[*(last - back * tables.factors)] + 1)) * 0x9E3779B97F4A7C15;
      key ^= key >> 32;
      for (const std::uint64_t word : {kAnyWord, std::uint64_t{tables.ids[*last]}}) {
        entries_[size_] = &tables.direct[(key + word) & (tables.direct_size - 1)];
        __builtin_prefetch(entries_[size_]);
        tags_[size_++] = key >> 49 | 1;
      }
    }
  }

  [[gnu::always_inline]] double Sum() const {
    int total = 0;
    for (std::size_t at = 0; at < size_; ++at)
      total += entries_[at]->weight * (entries_[at]->tag == tags_[at]);
    return total / 2048.0;
  }

 private:
  const NgramWeight* entries_[2 * kMaxOrder];
  std::int16_t tags_[2 * kMaxOrder];
  std::size_t size_ = 0;
};

// Asks for the rows of all the windows at once, so that their cache misses overlap.
[[gnu::always_inline]] inline void PrefetchRows(const Tables& tables, const Word* tokens, std::size_t count) {
  for (; count; --count, tokens += tables.factors)
    for (std::size_t position = 0, span = 0; position < tables.order; ++position)
      for (std::size_t factor = 0; factor < tables.factors; ++factor, ++span) {
        const std::size_t cell = tokens[span] * tables.order + position;
        __builtin_prefetch(&tables.bias_and_bound[cell]);
        for (std::size_t at = 0; at < tables.row_bytes; at += sizeof(Block)) __builtin_prefetch(tables.Row(cell) + at);
      }
}

// Free energies have no cap, so all their windows share one sum of hidden units, and one log.
template <class Rows>
[[gnu::always_inline]] inline double SumWith(Rows& shared, const Tables& tables, const Word* tokens,
                                             std::size_t count, const Context* const* contexts) {
  const std::size_t history = (tables.order - 1) * tables.factors;
  const bool conditional = tables.formula != kFreeEnergy;
  double total = 0;
  PrefetchRows(tables, tokens, count);
  for (; count; --count, tokens += tables.factors) {
    const NgramWeights direct(tables, tokens + history);
    std::size_t cells[kMaxOrder * kMaxFactors], span = 0;
    const Context* context = contexts ? *contexts++ : nullptr;
    const Block* start = context ? context->units : tables.start.data();
    double bound = tables.bias_bound + (context ? context->sums.bound : 0);
    double score = context ? context->sums.bias : 0;
    for (std::size_t position = 0; position < tables.order; ++position) {
      for (std::size_t factor = 0; factor < tables.factors; ++factor, ++span) {
        cells[span] = tokens[span] * tables.order + position;
        score += tables.bias_and_bound[cells[span]].bias;
        bound += tables.bias_and_bound[cells[span]].bound;
      }
    }
    if (bound > Rows::kMaxBound) {
      score += Float64SoftplusSum<Rows>(tables, cells, span, context);
      if (conditional) score -= Float64SoftplusSum<Rows>(tables, cells, history, context);
    } else if (conditional) {
      Rows before, after;
      for (std::size_t block = 0; block < tables.blocks; ++block) {
        Block units;
        Rows::Apply(tables, cells, history, block, start[block], units);
        before.Add(units);
        Rows::Apply(tables, cells + history, span - history, block, units, units);
        after.Add(units);
      }
      score += after.Total() - before.Total();
    } else {
      for (std::size_t block = 0; block < tables.blocks; ++block) {
        Block units;
        Rows::Apply(tables, cells, span, block, start[block], units);
        shared.Add(units);
      }
    }
    total += conditional ? std::min(score + direct.Sum(), 0.0) : score;
  }
  return total + shared.Total();
}

template <class Instructions>
[[gnu::always_inline]] inline double SumAll(const Tables& tables, const Word* tokens, std::size_t count,
                                            const Context* const* contexts) {
  double total = 0;
  for (std::size_t done = 0; done < count; done += kWindowsAtOnce)
    total += WithRows<Instructions>(tables, [&](auto&& rows) __attribute__((always_inline)) {
      return SumWith(rows, tables, tokens + done * tables.factors, std::min(kWindowsAtOnce, count - done),
                     contexts ? contexts + done : nullptr);
    });
  return total;
}

#if defined(__x86_64__)
template <class... Arguments>
[[RBMLM_AVX512, gnu::flatten]] double SumAllWithAvx512(const Arguments&... arguments) {
  return SumAll<Avx512>(arguments...);
}

template <class... Arguments>
[[RBMLM_AVX2, gnu::flatten]] double SumAllWithAvx2(const Arguments&... arguments) {
  return SumAll<Avx2>(arguments...);
}

// Moses is built for any x86-64, so the vector code is chosen when the library loads. Tests try the
// narrower kinds by setting RBMLM_VECTOR_BITS.
const int kVectorBits = [] {
  __builtin_cpu_init();
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const int widest = !has_avx2 ? 128 : __builtin_cpu_supports("avx512bw") ? 512 : 256;
  const char* limit = std::getenv("RBMLM_VECTOR_BITS");
  return limit ? std::min(std::atoi(limit), widest) : widest;
}();
#endif

}  // namespace

double SumWindows(const Tables& tables, const Word* tokens, std::size_t count,
                  const Context* const* contexts) {
#if defined(__x86_64__)
  if (kVectorBits >= 512) return SumAllWithAvx512(tables, tokens, count, contexts);
  if (kVectorBits >= 256) return SumAllWithAvx2(tables, tokens, count, contexts);
#endif
  return SumAll<Baseline>(tables, tokens, count, contexts);
}

}  // namespace rbmlm
