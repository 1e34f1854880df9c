#include "formats/tensor_files.hpp"

#include <unistd.h>

#include <fstream>
#include <numeric>

#include "formats/numpy.hpp"
#include "formats/pytorch/torch_file.hpp"
#include "support/files.hpp"

namespace retain::test {
namespace {

using namespace std::string_literals;
using detail::load_tensors;
using detail::SharedBytes;
using testing::ElementsAre;
using testing::Pair;

fs::path sample(const std::string& name) { return test_data() / "tensors" / name; }

/// Each tensor whose name starts with "m_" is the same matrix. Returns how many there are.
int expect_matrices(const TensorFile& file) {
  int count = 0;
  for (const auto& [name, tensor] : file.tensors) {
    if (!name.starts_with("m_")) continue;
    SCOPED_TRACE(tensor.label);
    ++count;
    EXPECT_THAT(tensor.dims, ElementsAre(2, 3));
    if (tensor.type.find('F') != std::string::npos) {
      EXPECT_THAT(tensor.floats(), ElementsAre(0, 1, 2, 3, 4, 5));
    } else {
      EXPECT_THAT(tensor.integers(), ElementsAre(0, 1, 2, 3, 4, 5));
    }
  }
  return count;
}

void expect_state_dict(const TensorFile& file) {
  EXPECT_EQ(expect_matrices(file), 11);
  EXPECT_EQ(file.tensors.size(), 14U);
  EXPECT_EQ(file.at("m_bf16").type, "BF16");
  EXPECT_THAT(file.at("expanded").floats(), ElementsAre(7, 7, 7, 7));
  EXPECT_THAT(file.at("scalar").floats(), ElementsAre(2.5));
  EXPECT_THAT(file.at("empty").dims, ElementsAre(0, 3));
  EXPECT_EQ(file.at("m_tied").bytes.data(), file.at("m_plain").bytes.data());
}

testing::AssertionResult refuses_file(const std::string& bytes, const std::string& part) {
  const ScratchFolder folder;
  write_file(folder / "x", bytes);
  return refuses([&] { load_tensors(folder / "x"); }, part);
}

std::string npy(const std::string& descr, const std::string& shape, const std::string& data = "") {
  const std::string header =
      "{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + ", }\n";
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

/// A file in the format from before PyTorch 1.6, with a storage "0" of four floats.
std::string old_torch(const std::string& pickle) {
  const std::string magic = read_file(sample("old.pt")).substr(0, 15);
  return magic + "N.N." + pickle + "." + "]U\1" + "0a.\4\0\0\0\0\0\0\0"s + std::string(16, '\0');
}

/// The pickle of a tensor on that storage, from those of its offset, one size and one stride.
std::string view(const std::string& offset, const std::string& size, const std::string& stride) {
  return "ctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\nFloatStorage\nU\1"s +
         "0U\3cpuK\4NtQ" + offset + size + "\x85" + stride + "\x85\x89}tR";
}

/// Reads every cut of a file, and the file with each byte changed: an Error is the worst result.
template <class Read>
void expect_damage_is_survived(const std::string& name, const Read& read) {
  const std::string whole = read_file(sample(name));
  for (std::size_t place = 0; place < whole.size(); ++place) {
    EXPECT_THROW(read(SharedBytes::own(whole.substr(0, place))), Error) << place;
    std::string changed = whole;
    changed[place] = static_cast<char>(changed[place] ^ (1 << place % 8));
    try {
      for (const auto& [key, tensor] : read(SharedBytes::own(changed)).tensors) {
        EXPECT_EQ(std::ssize(tensor.bytes), tensor.size() * detail::element_bytes(tensor.type));
      }
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::StartsWith("x"));
    }
  }
}

class Archives : public testing::Test {
 protected:
  void SetUp() override {
    if (!detail::ZipArchive::is_available()) {
      EXPECT_TRUE(refuses([] { load_tensors(sample("plain.pt")); }, "no libzip"));
      GTEST_SKIP() << "This build has no libzip.";
    }
  }
};

TEST_F(Archives, GiveAStateDictHoweverItWasSaved) {
  for (const char* name : {"plain.pt", "training.pt", "zip64.pt", "deflated.pt"}) {
    SCOPED_TRACE(name);
    expect_state_dict(load_tensors(sample(name)));
  }
}

TEST_F(Archives, LeaveDenseTensorsWhereTheyAre) {
  const SharedBytes file = SharedBytes::load(sample("plain.pt"), 0);
  detail::ZipArchive archive(file, "x");
  const TensorFile tensors = detail::read_torch_archive(archive, "x");
  for (const char* name : {"m_plain", "m_offset", "m_parameter", "m_f16"}) {
    EXPECT_EQ(tensors.at(name).readable().owner, file.owner) << name;
    EXPECT_TRUE(tensors.at(name).is_mapped);
  }
  EXPECT_NE(tensors.at("m_transposed").owner, file.owner);
  EXPECT_FALSE(tensors.at("m_transposed").is_mapped);
}

TEST_F(Archives, HoldEveryTensorToItsCrc) {
  for (const char* name : {"plain.pt", "zip64.pt", "stored.npz"}) {
    const std::string whole = read_file(sample(name));
    int altered = 0;
    for (const auto& [key, tensor] : detail::parse_tensors({whole}, name).tensors) {
      const std::size_t place = whole.find(tensor.bytes);
      if (tensor.bytes.size() < 16 || place == std::string::npos) continue;
      std::string bytes = whole;
      bytes[place + tensor.bytes.size() - 1] ^= 1;
      EXPECT_TRUE(refuses([&] { detail::parse_tensors({bytes}, name); }, "CRC"))
          << name << ' ' << key;
      ++altered;
    }
    EXPECT_GT(altered, 0) << name;
  }
}

TEST_F(Archives, NameNestedAndLoneTensorsAndKeepSettings) {
  const TensorFile file = load_tensors(sample("nested.pt"));
  EXPECT_EQ(expect_matrices(file), 1);
  EXPECT_THAT(file.at("in.list.0").dims, ElementsAre(2, 3));
  EXPECT_THAT(file.metadata, ElementsAre(Pair("op", "x"), Pair("scale", "0.125")));
  EXPECT_EQ(expect_matrices(load_tensors(sample("m_alone.pt"))), 1);
}

TEST_F(Archives, GiveNumPysArraysAndStrings) {
  for (const char* name : {"stored.npz", "compressed.npz"}) {
    const TensorFile file = load_tensors(sample(name));
    EXPECT_EQ(expect_matrices(file), 9);
    std::vector<double> counting(24);
    std::iota(counting.begin(), counting.end(), 0);
    EXPECT_EQ(file.at("cube").doubles(), counting);
    EXPECT_THAT(file.at("scalar").dims, ElementsAre());
    EXPECT_THAT(file.at("scalar").doubles(), ElementsAre(2.5));
    EXPECT_THAT(file.at("empty").dims, ElementsAre(0, 3));
    EXPECT_THAT(file.metadata,
                ElementsAre(Pair("layout", "half"), Pair("note", "é歪😀"), Pair("op", "retention")));
  }
}

TEST_F(Archives, SayWhatIsWrong) {
  EXPECT_TRUE(refuses([] { load_tensors(sample("module.pt")); }, "save its state_dict()"));
  EXPECT_TRUE(refuses([] { load_tensors(sample("sparse.pt")); }, "_rebuild_sparse_tensor"));
  EXPECT_TRUE(refuses_file(read_file(sample("plain.pt")).substr(0, 2000), "cut short"));
  EXPECT_TRUE(refuses_file("PK\5\6" + std::string(18, '\0'), "neither NumPy"));

  std::string altered = read_file(sample("stored.npz"));
  altered[altered.find("retention")] = 'R';
  EXPECT_TRUE(refuses_file(altered, "member op.npy is damaged"));

  std::string swollen = read_file(sample("compressed.npz"));
  swollen[swollen.find("PK\1\2") + 27] = 0x7F;  // The top byte of a member's size.
  EXPECT_TRUE(refuses_file(swollen, "unpacks to more than"));
}

TEST_F(Archives, SurviveDamage) {
  expect_damage_is_survived("nested.pt", [](const SharedBytes& file) {
    detail::ZipArchive archive(file, "x");
    return detail::read_torch_archive(archive, "x");
  });
}

TEST(TorchFile, IsReadInTheOldFormatToo) {
  expect_state_dict(load_tensors(sample("old.pt")));
  expect_damage_is_survived(
      "old.pt", [](const SharedBytes& file) { return detail::read_old_torch_file(file, "x"); });
}

TEST(TorchFile, FindsTheOnlyStateDictUnderAnyKeys) {
  const auto entry = [](const std::string& key, const std::string& value) {
    return "U"s + static_cast<char>(key.size()) + key + value + "s";
  };
  const auto read = [](const std::string& entries) {
    return detail::read_old_torch_file(SharedBytes::own(old_torch("}" + entries)), "x").tensors;
  };
  using testing::Key;
  const std::string tensor = view("K\1", "K\1", "K\1");
  const std::string weights = "}" + entry("a.weight", tensor);
  const std::string optimizer = entry("optimizer", "}" + entry("step", tensor));
  EXPECT_THAT(read(entry("best", weights) + optimizer), ElementsAre(Key("a.weight")));
  EXPECT_THAT(read(entry("state", "}" + entry("model", weights) + optimizer)),
              ElementsAre(Key("a.weight")));
  EXPECT_THAT(read(entry("ema", weights) + entry("net", weights)), ElementsAre(Key("a.weight")));
  EXPECT_THAT(read(entry("g", weights) + entry("h", weights)),
              ElementsAre(Key("g.a.weight"), Key("h.a.weight")));
}

TEST(TensorFiles, AnUnalignedMatrixIsNotResidentBesideItsCopy) {
  constexpr Index kCount = Index{1} << 22;
  const auto resident_mapped_bytes = [] {
    Index pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages >> pages;
    return pages * getpagesize();
  };
  const ScratchFolder folder;
  TensorFile file;
  file.tensors["x"] = make_tensor("", {kCount}, Floats(kCount, 1));
  write_tensors(file, folder / "x");
  const Tensor mapped = load_tensors(folder / "x").at("x");
  const Index before = resident_mapped_bytes();
  EXPECT_FALSE(mapped.readable().is_mapped);
  EXPECT_LT(resident_mapped_bytes() - before, std::ssize(mapped.bytes) / 2);
}

TEST(TorchFile, HoldsViewsToTheirStorage) {
  const std::string huge = "\x8A\x08\0\0\0\0\0\0\0\x40"s;
  const SharedBytes fits = SharedBytes::own(old_torch(view("K\1", "K\2", "K\2")));
  EXPECT_THAT(detail::read_old_torch_file(fits, "x").at("x").dims, ElementsAre(2));
  EXPECT_TRUE(refuses_file(old_torch(view("K\2", "K\2", "K\2")), "past the end"));
  EXPECT_TRUE(refuses_file(old_torch(view(huge, "K\1", "K\1")), "past the end"));
  EXPECT_TRUE(refuses_file(old_torch(view("K\1", "K\5", huge)), "past the end"));
  EXPECT_TRUE(refuses_file(old_torch(view("K\1", huge, "K\0"s)), "too large"));
  EXPECT_TRUE(refuses_file(old_torch(view("K\1", "J\1\1\1\x7F", "K\0"s)), "unpacks to more than"));
  EXPECT_TRUE(refuses_file(old_torch(view("K\1", "K\2", "J\xFF\xFF\xFF\xFF")), "not laid out"));
}

TEST(TorchFile, BoundsItsWorkOnAnyPickle) {
  const std::string tensor = view("K\1", "K\1", "K\1");
  EXPECT_TRUE(refuses_file(old_torch(tensor + std::string(100'000, '\x85')), "nests more than"));
  EXPECT_TRUE(refuses_file(old_torch(std::string(3 << 20, '(')), "instructions"));
  EXPECT_TRUE(refuses_file(old_torch("h\1"), "damaged pickle"));
  EXPECT_TRUE(refuses_file(old_torch("N(\x85"), "damaged pickle"));

  // A list that holds itself, inside 60 levels that each hold the one below twice.
  std::string knot = "]q\1(h\1" + tensor + "e";
  for (int level = 0; level < 60; ++level) knot += "q\2h\2\x86";
  EXPECT_EQ(detail::read_old_torch_file(SharedBytes::own(old_torch(knot)), "x").tensors.size(), 1U);
}

TEST(NumPy, ReadsEachVersionAloneOrInAFolder) {
  EXPECT_EQ(expect_matrices(load_tensors(sample("m_version1.npy"))), 1);
  const TensorFile folder = load_tensors(sample(""));
  EXPECT_EQ(expect_matrices(folder), 3);
  EXPECT_EQ(folder.tensors.size(), 3U);
  const SharedBytes from_python2 = SharedBytes::own(npy("\"|u1\"", "(1L,2L)", "ab"));
  EXPECT_THAT(detail::read_npy(from_python2, "x").at("x").integers(), ElementsAre('a', 'b'));
}

TEST(NumPy, SaysWhatIsWrong) {
  EXPECT_TRUE(refuses_file(npy("'|O'", "(1,)"), "Python objects"));
  EXPECT_TRUE(refuses_file(npy("[('a', '<f4')]", "(1,)"), "structured"));
  EXPECT_TRUE(refuses_file(npy("'<c16'", "(1,)"), "c16"));
  EXPECT_TRUE(refuses_file(npy("'<U1'", "(2,)"), "single string"));
  EXPECT_TRUE(refuses_file(npy("'<U99999999999'", "()"), "cut short"));
  EXPECT_TRUE(refuses_file(npy("'<f4'", "(2,)", "1234567"), "cut short"));
  EXPECT_TRUE(refuses_file(npy("'<f4'", "(-1,)"), "no shape"));
  EXPECT_TRUE(refuses_file(npy("'<f4'", "(4294967296, 0, 4294967296)"), "too large"));
  EXPECT_TRUE(refuses_file(npy("'<f4'", "(99999999999999999999,)"), "too large"));
  EXPECT_TRUE(refuses([] { load_tensors(ScratchFolder().path()); }, "no .npy file"));
  expect_damage_is_survived("m_version2.npy",
                            [](const SharedBytes& file) { return detail::read_npy(file, "x"); });
}

TEST(TensorFiles, AreToldApartByContent) {
  const ScratchFolder folder;
  write_file(folder / "m_x.safetensors", read_file(sample("m_version1.npy")));
  EXPECT_EQ(expect_matrices(load_tensors(folder / "m_x.safetensors")), 1);
  write_tensors(load_tensors(sample("old.pt")), folder / "x.pt");
  EXPECT_EQ(expect_matrices(load_tensors(folder / "x.pt")), 11);
  EXPECT_TRUE(refuses_file("version https://git-lfs.github.com/spec/v1\n", "Git LFS"));
  EXPECT_TRUE(refuses_file("GGUF\3\0\0\0\0\0\0\0"s, "GGUF"));
}

}  // namespace
}  // namespace retain::test
