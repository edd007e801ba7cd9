// The two operations on bytes that C++'s vectors lack, for each instruction set.
#pragma once

#include <algorithm>
#include <cstdint>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace rbmlm {

template <int kBytes>
struct Vectors {
  typedef std::int8_t Signed __attribute__((vector_size(kBytes), may_alias));
  typedef std::uint8_t Unsigned __attribute__((vector_size(kBytes)));
  typedef long long Sums __attribute__((vector_size(kBytes)));
};

// What every processor of this architecture has.
struct Baseline : Vectors<16> {
  static void AddSaturating(Signed& sum, const Signed& more) {
#if defined(__x86_64__)
    sum = (Signed)_mm_adds_epi8((__m128i)sum, (__m128i)more);
#elif defined(__aarch64__)
    sum = (Signed)vqaddq_s8((int8x16_t)sum, (int8x16_t)more);
#else
    for (int lane = 0; lane < 16; ++lane) sum[lane] = std::clamp(sum[lane] + more[lane], -128, 127);
#endif
  }

  // Adds each byte to one of the sums.
  static void AddBytes(Sums& sums, const Unsigned& bytes) {
#if defined(__x86_64__)
    sums += _mm_sad_epu8((__m128i)bytes, __m128i{});
#elif defined(__aarch64__)
    sums = (Sums)vpadalq_u32((uint64x2_t)sums, vpaddlq_u16(vpaddlq_u8((uint8x16_t)bytes)));
#else
    for (int lane = 0; lane < 16; ++lane) sums[0] += bytes[lane];
#endif
  }
};

#if defined(__x86_64__)
#define RBMLM_AVX2 gnu::target("avx2,fma,bmi2")
#define RBMLM_AVX512 gnu::target("avx2,fma,bmi2,avx512bw,avx512dq,avx512vl")

struct Avx2 : Vectors<32> {
  [[RBMLM_AVX2]] static void AddSaturating(Signed& sum, const Signed& more) {
    sum = (Signed)_mm256_adds_epi8((__m256i)sum, (__m256i)more);
  }
  [[RBMLM_AVX2]] static void AddBytes(Sums& sums, const Unsigned& bytes) {
    sums += _mm256_sad_epu8((__m256i)bytes, __m256i{});
  }
};

struct Avx512 : Vectors<64> {
  [[RBMLM_AVX512]] static void AddSaturating(Signed& sum, const Signed& more) {
    sum = (Signed)_mm512_adds_epi8((__m512i)sum, (__m512i)more);
  }
  [[RBMLM_AVX512]] static void AddBytes(Sums& sums, const Unsigned& bytes) {
    sums += _mm512_sad_epu8((__m512i)bytes, __m512i{});
  }
};
#endif

}  // namespace rbmlm
