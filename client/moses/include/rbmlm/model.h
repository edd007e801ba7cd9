// Score with an rbmlm model in this process. C++11, and free of gRPC's headers.
#ifndef RBMLM_MODEL_H
#define RBMLM_MODEL_H

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace rbmlm {

// Only loading, calls to a server, and calls that do not suit the kind of model throw.
struct Error : std::runtime_error {
  explicit Error(const std::string& message) : std::runtime_error(message) {}
};

// A word of one factor, from Model::Index. A token is one Word for each factor.
typedef std::uint32_t Word;

const std::size_t kMaxOrder = 16;
const std::size_t kMaxFactors = 4;
// The limit on (N-1) * factors. A decoder keeps millions of states, so they must stay small.
const std::size_t kMaxStateWords = 28;

// The last N-1 tokens. Hypotheses with equal states can be recombined.
struct State {
  std::array<Word, kMaxStateWords> words;
  std::uint32_t size;
  double lookahead_score;  // the look-ahead that the next step takes back
  std::int32_t source_position;  // of the last word's source word, for a model that reads the source

  bool operator==(const State& other) const;
  std::size_t Hash() const;
};

struct Tables;
struct SourceWindows;

// A source sentence from Model::ReadSource, with everything computed that does not depend on the target.
typedef std::shared_ptr<const SourceWindows> Source;

const int kUnaligned = -1;

// Writes the position of each of `length` target words' source word, or kUnaligned; of several, the
// middle one. `alignment` is a sorted set of (source, target) positions, whose source starts at `offset`.
template <class Alignment>
void ChooseLinks(const Alignment& alignment, std::size_t offset, std::size_t length, std::vector<int>& links) {
  links.assign(2 * length, kUnaligned);
  int* const left = links.data() + length;  // a word's links after the first, less two for each passed
  for (const auto& link : alignment)
    if (link.second < length) ++left[link.second];
  for (const auto& link : alignment)
    if (link.second < length && left[link.second] >= 0) {
      links[link.second] = offset + link.first;
      left[link.second] -= 2;
    }
  links.resize(length);
}

// Higher scores are better. A likelihood model's are natural-log probabilities, and any other's are
// -sum(F). Copies share their rows, and any number of threads may score at once. Lengths count tokens.
class Model {
 public:
  // Reads what `rbmlm export MODEL --rows FILE` wrote. Client::LoadModel reads from a server.
  static Model FromFile(const std::string& path);
  explicit Model(std::shared_ptr<const Tables> tables);

  const std::string& Hash() const;
  std::size_t Order() const;
  std::size_t Factors() const;
  bool IsProbability() const;
  // A backward model scores only whole sentences: Begin, Inner and Estimate throw.
  bool IsBackward() const;
  // The field of house|NN that each factor was trained on. Empty for plain text.
  const std::vector<std::size_t>& Columns() const;

  // Applies the model's text settings to a UTF-8 word, and looks it up.
  Word Index(const std::string& word, std::size_t factor = 0) const;
  Word Unknown(std::size_t factor = 0) const;

  double Score(const Word* sentence, std::size_t length) const;

  // However a sentence is cut into phrases, Extend and End add up to its score. With `lookahead`,
  // a step also scores the windows that reach past the phrase, with a mean word in the unknown
  // positions, and the next step takes that back. A likelihood model has no such windows.
  State Begin() const;
  double Extend(State& state, const Word* phrase, std::size_t length, bool lookahead) const;
  double End(const State& state) const;

  // Extend is Inner, which needs no context and can be computed once, plus Join.
  double Inner(const Word* phrase, std::size_t length) const;
  double Join(State& state, const Word* phrase, std::size_t length, bool lookahead) const;

  // What a phrase adds when its context is not known, Inner included.
  double Estimate(const Word* phrase, std::size_t length) const;

  // A model that reads the source answers only Begin and these. `links` are from ChooseLinks.
  bool ReadsSource() const;
  Word SourceIndex(const std::string& word) const;
  // Unless it is a `whole` sentence, mean words stand around it.
  Source ReadSource(const Word* words, std::size_t length, bool whole = true) const;
  double Score(const Word* sentence, std::size_t length, const Source& source, const int* links) const;
  double Extend(State& state, const Word* phrase, std::size_t length, const Source& source, const int* links) const;
  double End(const State& state, const Source& source) const;
  double Estimate(const Word* phrase, std::size_t length, const Source& source, const int* links) const;

 private:
  std::vector<Word> Padded(const Word* sentence, std::size_t length) const;
  void CheckNeedsNoSource() const;
  void CheckLeftToRight() const;
  double LookAhead(const State& state) const;

  std::shared_ptr<const Tables> tables_;
  State mean_, closing_;
  double opening_lookahead_ = 0;  // look-aheads count from the empty sentence's
};

}  // namespace rbmlm

#endif
