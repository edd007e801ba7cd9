#include "text.h"

#include <unicode/locid.h>
#include <unicode/normalizer2.h>
#include <unicode/unistr.h>

#include <algorithm>

#include "rbmlm/model.h"

namespace rbmlm {
namespace {

const icu::Normalizer2* Composer() {
  UErrorCode status = U_ZERO_ERROR;
  return icu::Normalizer2::getNFCInstance(status);
}

bool IsDigit(char byte) { return byte >= '0' && byte <= '9'; }

}  // namespace

void CheckApplicable(const TextSettings& settings) {
  if (settings.tokenize)
    throw Error("the model was trained with --tokenize, which a decoder cannot apply word by word; "
                "train it without, on text tokenised like the decoder's output");
  if (settings.nfkc)
    throw Error("the model was trained with --unicode-form NFKC, which can split a word in two; "
                "train it with NFC");
  if (!Composer()) throw Error("ICU cannot load its normalisation data");
}

std::string Normalize(std::string word, const TextSettings& settings) {
  if (std::any_of(word.begin(), word.end(), [](char byte) { return byte & 0x80; })) {
    UErrorCode status = U_ZERO_ERROR;
    icu::UnicodeString text = icu::UnicodeString::fromUTF8(word);
    text = Composer()->normalize(text.findAndReplace(u"\uFEFF", u""), status);
    if (settings.lowercase) text.toLower(icu::Locale::getRoot());
    word.clear();
    text.toUTF8String(word);
  } else if (settings.lowercase) {
    for (char& byte : word)
      if (byte >= 'A' && byte <= 'Z') byte += 'a' - 'A';
  }
  if (settings.fold_digits) {
    const auto in_one_run = [](char left, char right) { return IsDigit(left) && IsDigit(right); };
    word.erase(std::unique(word.begin(), word.end(), in_one_run), word.end());
    std::replace_if(word.begin(), word.end(), IsDigit, '#');
  }
  return word;
}

}  // namespace rbmlm
