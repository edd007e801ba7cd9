// Checks an installation, and shows how the library is used.
#include <algorithm>
#include <cstdio>
#include <iostream>
#include <sstream>

#include "rbmlm/client.h"

namespace {

const char kUsage[] =
    "usage: rbmlm-query (path=FILE | address=HOST:PORT) [KEY=VALUE]... [remote=1] < TEXT\n"
    "Each line is a sentence, with tabs between its phrases. It is answered with the sentence's\n"
    "score, and for each phrase its estimate and what it adds with look-ahead, and last what the\n"
    "sentence's end adds. With remote=1 the server scores. Then, and for a backward model, only\n"
    "the score is printed.\n";

std::vector<std::string> Split(const std::string& text, char separator) {
  std::vector<std::string> parts(1);
  for (const char byte : text) {
    if (byte == separator)
      parts.emplace_back();
    else
      parts.back() += byte;
  }
  return parts;
}

std::vector<rbmlm::Word> Encode(const rbmlm::Model& model, const std::string& text) {
  std::vector<rbmlm::Word> words;
  for (const std::string& token : Split(text, ' ')) {
    if (token.empty()) continue;
    if (model.Columns().empty()) words.push_back(model.Index(token));
    const std::vector<std::string> fields = Split(token, '|');
    for (std::size_t factor = 0; factor < model.Columns().size(); ++factor) {
      const std::size_t column = model.Columns()[factor];
      words.push_back(model.Index(column < fields.size() ? fields[column] : "", factor));
    }
  }
  return words;
}

void Answer(const rbmlm::Model& model, const std::string& line) {
  std::vector<rbmlm::Word> sentence;
  if (model.IsBackward()) {
    std::string text = line;
    std::replace(text.begin(), text.end(), '\t', ' ');
    sentence = Encode(model, text);
    std::printf("%f\n", model.Score(sentence.data(), sentence.size() / model.Factors()));
    return;
  }
  std::ostringstream steps;
  steps << std::fixed;
  rbmlm::State state = model.Begin();
  for (const std::string& text : Split(line, '\t')) {
    const std::vector<rbmlm::Word> phrase = Encode(model, text);
    const std::size_t length = phrase.size() / model.Factors();
    steps << ' ' << model.Estimate(phrase.data(), length) << ' '
          << model.Extend(state, phrase.data(), length, true);
    sentence.insert(sentence.end(), phrase.begin(), phrase.end());
  }
  std::printf("%f%s %f\n", model.Score(sentence.data(), sentence.size() / model.Factors()),
              steps.str().c_str(), model.End(state));
}

}  // namespace

int main(int count, char** arguments) try {
  rbmlm::Connection connection;
  std::string path;
  bool remote = false, understood = true;
  for (int number = 1; number < count; ++number) {
    const std::string argument = arguments[number], key = Split(argument, '=')[0];
    const std::string value = argument.substr(std::min(key.size() + 1, argument.size()));
    if (key == "path")
      path = value;
    else if (key == "remote")
      remote = value == "1";
    else
      understood &= connection.Set(key, value);
  }
  if (!understood || path.empty() == connection.address.empty()) {
    std::cerr << kUsage;
    return 2;
  }
  if (remote) {
    std::vector<std::string> sentences;
    for (std::string line; std::getline(std::cin, line);) sentences.push_back(line);
    for (const double score : rbmlm::Client(connection).Score(sentences)) std::printf("%f\n", score);
    return 0;
  }
  const rbmlm::Model model =
      path.empty() ? rbmlm::Client(connection).LoadModel() : rbmlm::Model::FromFile(path);
  for (std::string line; std::getline(std::cin, line);) Answer(model, line);
} catch (const std::exception& error) {
  std::cerr << "rbmlm-query: " << error.what() << '\n';
  return 1;
}
