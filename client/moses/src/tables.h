// A model's rows, as the file reader and the client fill them and the scorer reads them.
#pragma once

#include <sys/mman.h>

#include <new>
#include <string>
#include <unordered_map>
#include <vector>

#include "rbmlm/model.h"
#include "text.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "rows are stored little-endian");

namespace rbmlm {

constexpr std::size_t kSourceWindow = 5;
enum Reserved { kUnknown, kBegin, kEnd };

// Some hidden units, in the form that rows.h gives them.
struct alignas(64) Block {
  char bytes[64];
};

// Large tables are read all over, which is much faster from huge pages.
template <class Item>
struct HugePages {
  using value_type = Item;
  static constexpr std::size_t kPage = 2 << 20;

  Item* allocate(std::size_t count) {
    void* memory = ::operator new(count * sizeof(Item), std::align_val_t(kPage));
#ifdef MADV_HUGEPAGE
    madvise(memory, count * sizeof(Item), MADV_HUGEPAGE);
#endif
    return static_cast<Item*>(memory);
  }
  void deallocate(Item* memory, std::size_t) { ::operator delete(memory, std::align_val_t(kPage)); }
  bool operator==(const HugePages&) const { return true; }
  bool operator!=(const HugePages&) const { return false; }
};

// For one word at one position: a, and a bound on what the word adds to any pre-activation.
struct BiasAndBound {
  double bias, bound;
};

// A hashed n-gram weight, in units of 1/2048, and the tag of the history that it belongs to.
struct NgramWeight {
  std::int16_t tag, weight;
};

constexpr std::uint32_t kRowsVersion = 6;  // the newest that this library reads
enum Formula : std::uint32_t { kFreeEnergy, kForward, kBackward };

struct Header {
  std::string hash;
  std::size_t order = 0, hidden = 0, factors = 0;
  bool in_logs = false;
  TextSettings text;
  std::uint32_t formula = kFreeEnergy;
  std::size_t direct_order = 0, direct_size = 0;
  bool reads_source = false, source_ahead = false;
  std::size_t bits = 32;  // in a weight
  bool saturates = false;  // 8 bits, with one scale for all units

  // How many quantisation scales come with the rows.
  std::size_t Scales() const { return bits < 32 && !saturates ? hidden : 0; }
};

struct Tables : Header {
  struct Vocabulary {
    std::unordered_map<std::string, Word> words;
    std::vector<Word> reserved;  // <unk>, <s>, </s>
    LetterCase letter_case;
    Word mean = 0;
    std::uint32_t size = 0;
  };

  // Throws if the shape is beyond the limits, or the text settings cannot be applied.
  explicit Tables(const Header& header);
  // `biases` is float64 [H]. `its_scales` is int16 [Scales()].
  void SetHiddenUnits(const void* biases, const void* its_scales);
  void AddDirectWeights(const std::string& entries);
  void Reserve(std::size_t words);
  // `biases` is float64 [N], and `weights` [N][H] of `bits` each. Reserved words come first.
  void AddWord(std::size_t factor, const std::string& word, const void* biases, const void* weights);
  void AddMeanWord(std::size_t factor, const void* biases, const void* weights);

  Word Index(const std::string& word, std::size_t factor) const;

  const char* Row(std::size_t cell) const { return &rows[cell * row_bytes]; }

  std::size_t blocks, row_bytes;  // that all the hidden units take, and that a row does
  std::vector<double> bias;
  double bias_bound = 0;
  std::vector<Block> start;  // b
  std::vector<std::int16_t> scales;
  std::vector<char, HugePages<char>> rows;  // [word][position]
  std::vector<BiasAndBound> bias_and_bound;            // [word][position]
  std::vector<std::uint32_t> ids;     // [word]: its number in its own vocabulary
  std::vector<NgramWeight, HugePages<NgramWeight>> direct;
  std::vector<Vocabulary> vocabularies;
  std::vector<std::size_t> columns;
  std::shared_ptr<Tables> source;  // of order kSourceWindow

 private:
  Word AddRow(const void* biases, const void* weights);
};

// What a window of source words adds to a target window. It takes the place of b.
struct Context {
  const Word* words;  // kSourceWindow of them
  const Block* units;  // b + sum(W)
  BiasAndBound sums;
};

// The score of `count` windows, of which the first starts at `tokens`. Each may have a context.
double SumWindows(const Tables& tables, const Word* tokens, std::size_t count,
                  const Context* const* contexts = nullptr);

}  // namespace rbmlm
