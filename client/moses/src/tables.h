// A model's rows, as the file reader and the client fill them and the scorer reads them.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "rbmlm/model.h"
#include "text.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "rows are stored little-endian");

namespace rbmlm {

constexpr std::size_t kLanes = 16;
struct alignas(64) Block {
  float lanes[kLanes];
};

// For one word at one position: a, and a bound on what the word adds to any pre-activation.
struct Side {
  double bias, reach;
};

// A direct weight, in steps of 1/2048, and the tag of the history that it belongs to.
struct DirectEntry {
  std::int16_t tag, weight;
};

constexpr std::uint32_t kRowsVersion = 2;  // the newest that this library reads
enum Formula : std::uint32_t { kFreeEnergy, kForward, kBackward };

struct Header {
  std::string hash;
  std::size_t order = 0, hidden = 0, factors = 0;
  bool in_logs = false;
  TextSettings text;
  std::uint32_t formula = kFreeEnergy;
  std::size_t direct_order = 0, direct_size = 0;
};

struct Tables : Header {
  struct Vocabulary {
    std::unordered_map<std::string, Word> words;
    std::vector<Word> reserved;  // <unk>, <s>, </s>
    Word mean = 0;
    std::uint32_t size = 0;
  };

  // Throws if the shape is beyond the limits, or the text settings cannot be applied.
  explicit Tables(const Header& header);
  void SetHiddenBias(const void* doubles);
  void AddDirectWeights(const std::string& entries);
  void Reserve(std::size_t words);
  // `biases` is float64 [N], and `weights` float32 [N][H]. Reserved words come first.
  void AddWord(std::size_t factor, const std::string& word, const void* biases, const void* weights);
  void AddMeanWord(std::size_t factor, const void* biases, const void* weights);

  std::size_t blocks;  // in a row
  std::vector<double> bias;
  double bias_reach = 0;
  std::vector<Block> exp_bias, rows;  // rows are [word][position][block]
  std::vector<Side> sides;            // [word][position]
  std::vector<std::uint32_t> ids;     // [word]: its number in its own vocabulary
  std::vector<DirectEntry> direct;
  std::vector<Vocabulary> vocabularies;
  std::vector<std::size_t> columns;

 private:
  Word AddRow(const void* biases, const void* weights);
};

// The score of `count` windows, of which the first starts at `tokens`.
double SumWindows(const Tables& tables, const Word* tokens, std::size_t count);

}  // namespace rbmlm
