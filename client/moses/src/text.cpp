#include "text.h"

#include <unicode/locid.h>
#include <unicode/normalizer2.h>
#include <unicode/unistr.h>

#include <algorithm>
#include <vector>

#include "rbmlm/model.h"

namespace rbmlm {
namespace {

const icu::Normalizer2* Composer() {
  UErrorCode status = U_ZERO_ERROR;
  return icu::Normalizer2::getNFCInstance(status);
}

bool IsDigit(char byte) { return byte >= '0' && byte <= '9'; }

// ICU sorts combining marks by insertion, in quadratic time. This leaves it none to move.
icu::UnicodeString Decomposed(const icu::UnicodeString& text) {
  const icu::Normalizer2& composer = *Composer();
  std::vector<UChar32> points;
  icu::UnicodeString parts;
  for (int32_t at = 0; at < text.length(); at = text.moveIndex32(at, 1)) {
    if (!composer.getDecomposition(text.char32At(at), parts)) parts = text.char32At(at);
    for (int32_t part = 0; part < parts.length(); part = parts.moveIndex32(part, 1))
      points.push_back(parts.char32At(part));
  }
  const auto class_of = [&](UChar32 point) { return composer.getCombiningClass(point); };
  for (auto end = points.begin(); end != points.end();) {
    const auto marks = std::find_if(end, points.end(), class_of);
    end = std::find_if_not(marks, points.end(), class_of);
    std::stable_sort(marks, end, [&](UChar32 a, UChar32 b) { return class_of(a) < class_of(b); });
  }
  return icu::UnicodeString::fromUTF32(points.data(), points.size());
}

void ToLower(icu::UnicodeString& text, bool turkic) {
  if (turkic) {
    text.findAndReplace(u"I\u0307", u"i").findAndReplace(u"\u0130", u"i");
    text.findAndReplace(u"I", u"\u0131");
  }
  text.toLower(icu::Locale::getRoot());
}

}  // namespace

void LetterCase::Count(const std::string& word) {
  const icu::UnicodeString text = icu::UnicodeString::fromUTF8(word);
  const bool not_lower = text != icu::UnicodeString(text).toLower(icu::Locale::getRoot());
  const bool not_upper = text != icu::UnicodeString(text).toUpper(icu::Locale::getRoot());
  cased_ += not_lower || not_upper;
  not_lower_ += not_lower;
  not_upper_ += not_upper;
  small_dotless_i_ += text.indexOf(u'\u0131') >= 0;
  capital_dotted_i_ += text.indexOf(u'\u0130') >= 0;
}

std::string LetterCase::Convert(const std::string& word) const {
  const double rare = 0.01 * cased_;
  icu::UnicodeString text = icu::UnicodeString::fromUTF8(word);
  if (not_lower_ < rare) {
    ToLower(text, small_dotless_i_ >= rare);
  } else if (not_upper_ < rare) {
    if (capital_dotted_i_ >= rare) text.findAndReplace(u"i", u"\u0130");
    text.toUpper(icu::Locale::getRoot());
  }
  std::string converted;
  return text.toUTF8String(converted);
}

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
  const bool turkic = settings.lowercase && settings.turkic_case;
  if (turkic || std::any_of(word.begin(), word.end(), [](char byte) { return byte & 0x80; })) {
    UErrorCode status = U_ZERO_ERROR;
    icu::UnicodeString text = icu::UnicodeString::fromUTF8(word);
    text.findAndReplace(u"\uFEFF", u"");
    if (!settings.no_normal_form) text = Composer()->normalize(Decomposed(text), status);
    if (settings.lowercase) ToLower(text, turkic);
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
