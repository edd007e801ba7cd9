// A model's text settings, applied to one word as the Python package applies them to a line.
#pragma once

#include <string>

namespace rbmlm {

struct TextSettings {
  bool lowercase = false, fold_digits = false, nfkc = false, tokenize = false;
  bool turkic_case = false, no_normal_form = false;
};

// Throws for settings that can change where words begin and end.
void CheckApplicable(const TextSettings& settings);

std::string Normalize(std::string word, const TextSettings& settings);

// The case of a vocabulary whose text had only one, by the rule of rbmlm/text/case.py.
class LetterCase {
 public:
  void Count(const std::string& word);
  // Returns a normalised word in that case, or as it is if the counted words had both.
  std::string Convert(const std::string& word) const;

 private:
  std::size_t cased_ = 0, not_lower_ = 0, not_upper_ = 0, small_dotless_i_ = 0, capital_dotted_i_ = 0;
};

}  // namespace rbmlm
