#include "formats/zip_archive.hpp"

#include <algorithm>
#include <new>
#include <span>
#include <utility>
#include <vector>

#include "base/fail.hpp"

#if RETAIN_HAS_LIBZIP
#include <zip.h>
#endif

namespace retain::detail {

#if RETAIN_HAS_LIBZIP

/// libzip does not say where a member's bytes lie. So it reads the archive through us, and we see.
class ZipArchive::Library {
 public:
  Library(std::string_view bytes, const std::string& name) : bytes_(bytes) {
    zip_source_t* source = zip_source_function_create(serve, this, &error_);
    if (source == nullptr) throw std::bad_alloc();
    archive_.reset(zip_open_from_source(source, ZIP_RDONLY, &error_));
    if (archive_ != nullptr) return;
    zip_source_free(source);
    const std::string reason = zip_error_strerror(&error_);
    zip_error_fini(&error_);
    fail(name, " is a zip archive that is cut short or damaged (", reason, "); get it again");
  }

  Members list(const std::string& name) const {
    Members members;
    std::uint64_t unspent = most_unpacked_bytes(bytes_.size());
    for (zip_int64_t i = 0; i < zip_get_num_entries(archive_.get(), 0); ++i) {
      zip_stat_t status;
      require(zip_stat_index(archive_.get(), i, 0, &status) == 0, name, " is a damaged archive");
      require(status.size <= unspent, name, " unpacks to more than ",
              most_unpacked_bytes(bytes_.size()), " bytes; save it without compression");
      unspent -= status.size;
      members[status.name] = {status.index, status.size, status.comp_method != ZIP_CM_STORE,
                              status.crc};
    }
    return members;
  }

  /// Fills `buffer` from the start of a member, as far as it goes, and returns how far that is.
  std::size_t read(const Member& member, std::span<char> buffer, const std::string& label) {
    const OpenMember file = open(member, label);
    std::size_t done = 0;
    while (done < buffer.size()) {
      const zip_int64_t count =
          zip_fread(file.get(), &buffer[done], std::min(buffer.size() - done, kMostAtOnce));
      if (count < 0) fail(label, " is damaged: ", zip_file_strerror(file.get()));
      if (count == 0) break;
      done += count;
    }
    return done;
  }

  /// Reads a member to its end, where libzip compares the checksum, and keeps none of it.
  void verify(const Member& member, const SharedBytes& in_place, const std::string& label) {
    const OpenMember file = open(member, label);
    std::vector<char> buffer(std::min<std::size_t>(member.size, kVerifiedAtOnce));
    const auto pass_over = [&](std::size_t size) {
      const zip_int64_t count = zip_fread(file.get(), buffer.data(), size);
      if (count < 0) fail(label, " is damaged: ", zip_file_strerror(file.get()), "; get it again");
      return count;
    };
    in_place.read_through([&](std::string_view piece) {
      for (std::size_t done = 0; done < piece.size(); done += buffer.size()) {
        pass_over(std::min(buffer.size(), piece.size() - done));
      }
    });
    require(pass_over(1) == 0, label, " is damaged: it is not of the length listed");
  }

  /// Where in the archive libzip's latest read began.
  std::size_t last_read() const { return last_read_; }

 private:
  static constexpr std::size_t kMostAtOnce = std::size_t{1} << 30;
  static constexpr std::size_t kVerifiedAtOnce = std::size_t{1} << 18;
  using OpenMember = std::unique_ptr<zip_file_t, int (*)(zip_file_t*)>;

  OpenMember open(const Member& member, const std::string& label) {
    OpenMember file(zip_fopen_index(archive_.get(), member.index, 0), zip_fclose);
    if (file == nullptr) fail(label, " cannot be read: ", zip_strerror(archive_.get()));
    return file;
  }

  static zip_int64_t serve(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    return static_cast<Library*>(self)->answer(data, size, command);
  }

  zip_int64_t answer(void* data, zip_uint64_t size, zip_source_cmd_t command) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = bytes_.size();
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_READ:
        last_read_ = place_;
        place_ += bytes_.copy(static_cast<char*>(data), size, place_);
        return static_cast<zip_int64_t>(place_ - last_read_);
      case ZIP_SOURCE_SEEK: {
        const zip_int64_t place =
            zip_source_seek_compute_offset(place_, bytes_.size(), data, size, &error_);
        if (place < 0) return -1;
        place_ = place;
        return 0;
      }
      case ZIP_SOURCE_TELL:
        return static_cast<zip_int64_t>(place_);
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&error_, data, size);
      default:  // Opening, closing and freeing take nothing.
        return 0;
    }
  }

  std::string_view bytes_;
  std::size_t place_ = 0;
  std::size_t last_read_ = 0;
  zip_error_t error_ = {};
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive_ = {nullptr, zip_discard};
};

#else

class ZipArchive::Library {
 public:
  Library(std::string_view /*bytes*/, const std::string& name) {
    fail(name, " is a zip archive (PyTorch or .npz), and this build has no libzip; ",
         "install libzip and build again, or save the tensors as safetensors");
  }
  Members list(const std::string& /*name*/) const { return {}; }
  std::size_t read(const Member&, std::span<char>, const std::string&) { return 0; }
  void verify(const Member&, const SharedBytes&, const std::string&) {}
  std::size_t last_read() const { return 0; }
};

#endif

bool ZipArchive::is_available() { return RETAIN_HAS_LIBZIP != 0; }

ZipArchive::ZipArchive(SharedBytes file, std::string name)
    : file_(std::move(file)),
      name_(std::move(name)),
      library_(std::make_unique<Library>(file_.bytes, name_)),
      members_(library_->list(name_)),
      has_checksums_(std::ranges::any_of(
          members_, [](const auto& entry) { return entry.second.checksum != 0; })) {}

ZipArchive::~ZipArchive() = default;

const ZipArchive::Member& ZipArchive::find(const std::string& member) const {
  const auto found = members_.find(member);
  if (found == members_.end()) fail(name_, " has no member ", member);
  return found->second;
}

SharedBytes ZipArchive::copy(const std::string& member) {
  const Member& found = find(member);
  const std::string label = concat(name_, ": member ", member);
  // Asking for one byte too many makes libzip reach the end, where it compares the checksum.
  std::string bytes(found.size + 1, '\0');
  bytes.resize(library_->read(found, bytes, label));
  require(bytes.size() == found.size, label, " is damaged: it is not of the length listed");
  return SharedBytes::own(std::move(bytes));
}

SharedBytes ZipArchive::view(const std::string& member) {
  const Member& found = find(member);
  if (found.is_compressed || found.size == 0) return copy(member);
  const std::string label = concat(name_, ": member ", member);
  char first = 0;
  require(library_->read(found, {&first, 1}, label) == 1, label, " is cut short");
  SharedBytes bytes =
      file_.share(ByteReader(file_.bytes.substr(library_->last_read()), label).take(found.size));
  if (has_checksums_) library_->verify(found, bytes, label);
  return bytes;
}

}  // namespace retain::detail
