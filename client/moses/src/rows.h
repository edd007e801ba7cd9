// The ways of storing rows. Each is a class with the same members, and `WithRows` picks a model's.
// An object of one sums log(1 + e^x) over windows. docs/model.md has the arithmetic.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "byte_vectors.h"
#include "tables.h"

namespace rbmlm {

// Rows hold exp(W), and hidden units e^x. The sum is the log of a product, so this only multiplies,
// moves the product's exponent into integers, and takes one log at the end.
class FloatRows {
 public:
  static constexpr std::size_t kLanes = 16;
  static constexpr double kMaxBound = 85;  // products of floats stay normal within this
  typedef float Unit __attribute__((may_alias));

  static Unit FromBias(double bias) { return std::exp(std::min(bias, kMaxBound)); }
  static constexpr float kSwitchedOff = 0;

  static double Weight(const Tables& tables, std::size_t cell, std::size_t unit) {
    const double value = reinterpret_cast<const Unit*>(tables.Row(cell))[unit];
    return tables.in_logs ? value : std::log(value);
  }

  static double Bound(const Tables& tables, std::size_t cell) {
    const Unit* row = reinterpret_cast<const Unit*>(tables.Row(cell));
    const auto [least, most] = std::minmax_element(row, row + tables.hidden);
    return tables.in_logs ? INFINITY : std::max(std::log(*most), -std::log(*least));
  }

  // Adds the rows of some cells to one block of hidden units.
  [[gnu::always_inline]] static void Apply(const Tables& tables, const std::size_t* cells, std::size_t count,
                                           std::size_t block, const Block& before, Block& after) {
    Floats odds[kHalves];
    for (std::size_t half = 0; half < kHalves; ++half) odds[half] = reinterpret_cast<const Floats*>(&before)[half];
    for (std::size_t position = 0; position < count; ++position)
      for (std::size_t half = 0; half < kHalves; ++half)
        odds[half] *= reinterpret_cast<const Floats*>(tables.Row(cells[position]))[block * kHalves + half];
    for (std::size_t half = 0; half < kHalves; ++half) reinterpret_cast<Floats*>(&after)[half] = odds[half];
  }

  [[gnu::always_inline]] void Add(const Block& units) {
    for (std::size_t half = 0; half < kHalves; ++half) {
      const Ints bits = (Ints)(mantissas_[half] * (1 + reinterpret_cast<const Floats*>(&units)[half]));
      exponents_ += (bits >> 23) - 127;
      mantissas_[half] = (Floats)((bits & 0x7fffff) | (127 << 23));
    }
  }

  [[gnu::always_inline]] double Total() const {
    const Floats both = mantissas_[0] * mantissas_[1];
    float product = 1;
    long twos = 0;
    for (std::size_t lane = 0; lane < kWidth; ++lane) {
      product *= both[lane];
      twos += exponents_[lane];
    }
    return std::log(product) + twos * M_LN2;
  }

 private:
  static constexpr std::size_t kWidth = 8, kHalves = kLanes / kWidth;
  typedef float Floats __attribute__((vector_size(kWidth * 4), may_alias));
  typedef std::int32_t Ints __attribute__((vector_size(kWidth * 4)));

  Floats mantissas_[kHalves] = {Floats{} + 1, Floats{} + 1};
  Ints exponents_ = {};
};

// Rows hold W as whole multiples of each unit's scale, and hidden units x in 512ths. Sums may wrap around on the way.
template <class Whole>
class QuantizedRows {
 public:
  static constexpr std::size_t kLanes = 32;
  static constexpr double kMaxBound = 63;
  typedef std::int16_t Unit __attribute__((may_alias));

  static Unit FromBias(double bias) { return std::rint(std::clamp(bias, -kMaxBound, kMaxBound) * 512); }
  static constexpr std::int16_t kSwitchedOff = -63 * 512;

  static double Weight(const Tables& tables, std::size_t cell, std::size_t unit) {
    return reinterpret_cast<const Whole*>(tables.Row(cell))[unit] * tables.scales[unit] / 512.0;
  }

  static double Bound(const Tables& tables, std::size_t cell) {
    const Whole* row = reinterpret_cast<const Whole*>(tables.Row(cell));
    int most = 0;
    for (std::size_t unit = 0; unit < tables.hidden; ++unit)
      most = std::max(most, std::abs(row[unit] * tables.scales[unit]));
    return most / 512.0;
  }

  [[gnu::always_inline]] static void Apply(const Tables& tables, const std::size_t* cells, std::size_t count,
                                           std::size_t block, const Block& before, Block& after) {
    Shorts sums[kHalves] = {};
    for (std::size_t position = 0; position < count; ++position) {
      const Wholes* row = reinterpret_cast<const Wholes*>(tables.Row(cells[position])) + block * kHalves;
      for (std::size_t half = 0; half < kHalves; ++half)
        sums[half] += (Shorts)__builtin_convertvector(row[half], Signed);
    }
    for (std::size_t half = 0; half < kHalves; ++half) {
      Shorts scales;
      std::memcpy(&scales, &tables.scales[block * kLanes + half * kWidth], sizeof scales);
      reinterpret_cast<Shorts*>(&after)[half] = reinterpret_cast<const Shorts*>(&before)[half] + sums[half] * scales;
    }
  }

  // The same integers as `add_softplus` in the Python package.
  [[gnu::always_inline]] void Add(const Block& units) {
    for (std::size_t half = 0; half < kHalves; ++half) {
      const Signed x = reinterpret_cast<const Signed*>(&units)[half], size = x > -x ? x : -x;
      Shorts square = (Shorts)(4228 - (size < 4228 ? size : 4228)) * 15;
      MultiplyHigh(square, square);
      Shorts fourth = square, curve = Shorts{} + 9318;
      MultiplyHigh(fourth, square);
      MultiplyHigh(curve, fourth);
      MultiplyHigh(curve = 31551 - curve, fourth);
      MultiplyHigh(curve += 4571, square);
      MultiplyHigh(curve += 791, square);
      const Pairs lines = (Pairs)(x > 0 ? x : 0), curves = (Pairs)curve;
      sums_[half] += 64 * ((lines & 0xffff) + (lines >> 16)) + (curves & 0xffff) + (curves >> 16);
    }
  }

  [[gnu::always_inline]] double Total() const {
    std::int64_t total = 0;
    for (std::size_t half = 0; half < kHalves; ++half)
      for (std::size_t pair = 0; pair < kWidth / 2; ++pair) total += sums_[half][pair];
    return total / 32768.0;
  }

 private:
  static constexpr std::size_t kWidth = 16, kHalves = kLanes / kWidth;
  typedef std::uint16_t Shorts __attribute__((vector_size(kWidth * 2), may_alias));
  typedef std::int16_t Signed __attribute__((vector_size(kWidth * 2), may_alias));
  typedef Whole Wholes __attribute__((vector_size(kWidth * sizeof(Whole)), may_alias));
  typedef std::uint32_t Pairs __attribute__((vector_size(kWidth * 2)));

  // left = left * right / 2^16. Vectors have no operator for it, but compilers make one instruction
  // of this loop, so long as they do not unroll it first.
  [[gnu::always_inline]] static void MultiplyHigh(Shorts& left, const Shorts& right) {
    std::uint16_t lanes[kWidth];
#pragma GCC unroll 1
    for (std::size_t lane = 0; lane < kWidth; ++lane) lanes[lane] = std::uint32_t{left[lane]} * right[lane] >> 16;
    std::memcpy(&left, lanes, sizeof left);
  }

  Pairs sums_[kHalves] = {};
};

// Rows hold W, and hidden units x, as int8 twelfths. Sums saturate, so no window is too large.
template <class Instructions>
class ByteRows {
 public:
  static constexpr std::size_t kLanes = 64;
  static constexpr double kMaxBound = INFINITY;
  typedef std::int8_t Unit __attribute__((may_alias));

  static Unit FromBias(double bias) { return std::clamp(std::rint(bias * 12), -128.0, 127.0); }
  static constexpr std::int8_t kSwitchedOff = -128;

  static double Weight(const Tables& tables, std::size_t cell, std::size_t unit) {
    return reinterpret_cast<const Unit*>(tables.Row(cell))[unit] / 12.0;
  }

  static double Bound(const Tables&, std::size_t) { return 0; }

  [[gnu::always_inline]] static void Apply(const Tables& tables, const std::size_t* cells, std::size_t count,
                                           std::size_t block, const Block& before, Block& after) {
    Signed units[kParts];
    for (std::size_t part = 0; part < kParts; ++part) units[part] = reinterpret_cast<const Signed*>(&before)[part];
    for (std::size_t position = 0; position < count; ++position) {
      const Signed* row = reinterpret_cast<const Signed*>(tables.Row(cells[position])) + block * kParts;
      for (std::size_t part = 0; part < kParts; ++part) Instructions::AddSaturating(units[part], row[part]);
    }
    for (std::size_t part = 0; part < kParts; ++part) reinterpret_cast<Signed*>(&after)[part] = units[part];
  }

  // The same integers as `add_byte_softplus` in the Python package. A knot's term, max(knot - |x|, 0),
  // is knot - min(|x|, knot), and the knots add up to the 218.
  [[gnu::always_inline]] void Add(const Block& units) {
    for (std::size_t part = 0; part < kParts; ++part) {
      const Signed x = reinterpret_cast<const Signed*>(&units)[part];
      const Unsigned negated = -(Unsigned)x, size = (Unsigned)x < negated ? (Unsigned)x : negated;
      Unsigned drop = (size < 6 ? size : 6) + (size < 13 ? size : 13);
      drop = drop + drop + (size < 22 ? size : 22) + (size < 29 ? size : 29);
      drop = drop + drop + (size < 40 ? size : 40);
      Instructions::AddBytes(lines_, (Unsigned)(x > 0 ? x : 0));
      Instructions::AddBytes(curves_, 218 - drop + ((64 - (size < 64 ? size : 64)) >> 1));
    }
  }

  [[gnu::always_inline]] double Total() const {
    const auto sums = 30 * lines_ + curves_;
    std::int64_t total = 0;
    for (std::size_t lane = 0; lane < sizeof sums / sizeof total; ++lane) total += sums[lane];
    return total * (1 / 360.0);
  }

 private:
  typedef typename Instructions::Signed Signed;
  typedef typename Instructions::Unsigned Unsigned;
  static constexpr std::size_t kParts = kLanes / sizeof(Signed);

  typename Instructions::Sums lines_ = {}, curves_ = {};
};

// How many windows one object of these classes can sum.
constexpr std::size_t kWindowsAtOnce = 32;

// Calls `use` with an empty sum of the model's kind.
template <class Instructions = Baseline, class Use>
[[gnu::always_inline]] inline auto WithRows(const Header& model, Use use) {
  if (model.saturates) return use(ByteRows<Instructions>());
  if (model.bits == 8) return use(QuantizedRows<std::int8_t>());
  if (model.bits == 16) return use(QuantizedRows<std::int16_t>());
  return use(FloatRows());
}

}  // namespace rbmlm
