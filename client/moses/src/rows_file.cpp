// Read the file that `rbmlm export --rows` writes. docs/moses.md gives its layout.
#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>

#include "tables.h"

namespace rbmlm {
namespace {

// Reads no more than the file holds, and keeps a checksum.
class Reader {
 public:
  explicit Reader(const std::string& path) : file_(path, std::ios::binary | std::ios::ate) {
    if (!file_) throw Error(std::strerror(errno));
    left_ = file_.tellg();
    file_.seekg(0);
  }

  void Require(std::uint64_t size) const {
    if (size > left_) throw Error("the file is truncated or damaged");
  }

  std::string Bytes(std::uint64_t size) {
    Require(size);
    std::string bytes(size, '\0');
    if (!file_.read(bytes.data(), size)) throw Error("the file cannot be read");
    left_ -= size;
    checksum_ = crc32_z(checksum_, reinterpret_cast<const Bytef*>(bytes.data()), size);
    return bytes;
  }

  template <class Number>
  Number Read() {
    Number number;
    std::memcpy(&number, Bytes(sizeof number).data(), sizeof number);
    return number;
  }

  void Finish() {
    const std::uint32_t actual = checksum_;
    if (Read<std::uint32_t>() != actual || left_)
      throw Error("the file is damaged: its checksum does not match");
  }

 private:
  std::ifstream file_;
  std::uint64_t left_;
  uLong checksum_ = 0;
};

Header ReadHeader(Reader& reader) {
  if (reader.Bytes(8) != "RBMLMROW")
    throw Error("not a rows file; write one with `rbmlm export MODEL --rows FILE`");
  const auto version = reader.Read<std::uint32_t>();
  if (version > kRowsVersion)
    throw Error("the file's format is newer than this library reads; upgrade it");
  Header header;
  header.order = reader.Read<std::uint32_t>();
  header.hidden = reader.Read<std::uint32_t>();
  header.factors = reader.Read<std::uint32_t>();
  const auto flags = reader.Read<std::uint32_t>();
  header.in_logs = flags & 1;
  header.text = {bool(flags & 2), bool(flags & 4), bool(flags & 8), bool(flags & 16),
                 bool(flags & 128), bool(flags & 256)};
  header.reads_source = version == 3 || flags & 64;
  header.source_ahead = flags & 32;
  header.saturates = flags & 512;
  header.hash = reader.Bytes(64);
  if (version > 1) {
    header.formula = reader.Read<std::uint32_t>();
    header.direct_order = reader.Read<std::uint32_t>();
    header.direct_size = reader.Read<std::uint64_t>();
    reader.Require(header.direct_size);
  }
  if (version > 3) header.bits = reader.Read<std::uint32_t>();
  return header;
}

void ReadFactor(Reader& reader, Tables& tables, std::size_t factor) {
  const auto column = reader.Read<std::int32_t>();
  if (column >= 0) tables.columns.push_back(column);
  const std::uint64_t words = reader.Read<std::uint32_t>();
  std::istringstream spellings(reader.Bytes(reader.Read<std::uint64_t>()));
  const std::size_t biases = tables.order * sizeof(double);
  const std::size_t record = biases + tables.order * tables.hidden * tables.bits / 8;
  reader.Require((words + 1) * record);
  tables.Reserve(words + 1);
  std::string word;
  for (std::size_t id = 0; id < words; ++id) {
    std::getline(spellings, word);
    const std::string row = reader.Bytes(record);
    tables.AddWord(factor, word, row.data(), row.data() + biases);
  }
  const std::string mean = reader.Bytes(record);
  tables.AddMeanWord(factor, mean.data(), mean.data() + biases);
}

std::shared_ptr<Tables> ReadTables(Reader& reader) {
  auto tables = std::make_shared<Tables>(ReadHeader(reader));
  tables->AddDirectWeights(reader.Bytes(tables->direct_size * sizeof(NgramWeight)));
  const std::string biases = reader.Bytes(tables->hidden * sizeof(double));
  const std::string scales = reader.Bytes(tables->Scales() * sizeof(std::int16_t));
  tables->SetHiddenUnits(biases.data(), scales.data());
  for (std::size_t factor = 0; factor < tables->factors; ++factor)
    ReadFactor(reader, *tables, factor);
  return tables;
}

}  // namespace

Model Model::FromFile(const std::string& path) try {
  Reader reader(path);
  const auto tables = ReadTables(reader);
  if (tables->reads_source) tables->source = ReadTables(reader);
  reader.Finish();
  return Model(tables);
} catch (const Error& error) {
  throw Error(path + ": " + error.what());
}

}  // namespace rbmlm
